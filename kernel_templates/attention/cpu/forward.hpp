#pragma once

#include "attention/cpu/key_parts.hpp"
#include "attention/cpu/logits.hpp"
#include "attention/cpu/row_lanes.hpp"
#include "kit/cpu/entry.hpp"

namespace structjit::kernels {

/// The state of a tile's online softmax, over some of its keys.
template <class Config>
struct SoftmaxState {
  using Rows = typename Config::Layout;
  using Value = typename Rows::Value;
  using Column = typename Rows::Column;

  Column row_max;
  Column total;
  typename Rows::template Panel<Config::kValueDim> out;

  void clear() {
    __builtin_memset(this, 0, sizeof(*this));
    for (Value& value : row_max) value = -infinity();
  }

  /// What is taken from a logit. A row that has seen nothing must not get -inf less -inf.
  static Value base_of(Value maximum) { return maximum == -infinity() ? Value(0) : maximum; }

  /// Adds a sum of weights that has a maximum of its own. Gives the factors of the two outputs.
  void merge_total(int vector, Value other_max, Value other_total, Value& own, Value& other) {
    const Value maximum = larger(row_max[vector], other_max);
    own = softmax_exp<Rows::kLanes>(row_max[vector] - base_of(maximum));
    other = softmax_exp<Rows::kLanes>(other_max - base_of(maximum));
    row_max[vector] = maximum;
    total[vector] = total[vector] * own + other_total * other;
  }

  [[gnu::noinline]] void merge(const SoftmaxState& later) {
    Column own;
    Column other;
#pragma clang loop unroll(disable)
    for (int v = 0; v < Rows::kVectors; ++v)
      merge_total(v, later.row_max[v], later.total[v], own[v], other[v]);
    out.blend(own, later.out, other);
  }
};

/// A block takes one tile of queries through its keys, with an online softmax. It passes over
/// sequences that have fewer queries than `kLeastQueries`, or more than `kMostQueries`.
///
/// With split-KV, several blocks each take a part of the keys and leave its state in `split_out`.
/// They count themselves in `split_lse`, and the last to finish merges the states in order.
template <class Config>
class AttentionForward {
  using Rows = typename Config::Layout;
  using Value = typename Rows::Value;
  using Column = typename Rows::Column;
  using State = SoftmaxState<Config>;
  using Parts = KeyParts<Config>;
  static constexpr int kLanes = Rows::kLanes;
  static_assert(sizeof(State) <= Config::kStateBytes);

 public:
  using Arguments = ArgumentsOf<Config>;

  static void run(const Arguments& arguments, i64 block) {
    const TileOrder& order = arguments.order;
    for_each_place<Config>(order, arguments.queries, block, [&](const TilePlace& place) {
      const Tile tile = Tile::of_queries(arguments, place);
      const int queries = tile.queries.length;
      if (queries < Config::kLeastQueries || queries > Config::kMostQueries) return;
      if (place.split == 0) clear_padding(arguments, tile);
      if (tile.tokens.is_empty()) return;
      // There is no room for the states of a tile beyond the grid, or of more keys than a hint.
      const int splits = place.tile < order.tiles ? order.splits : 1;
      const Parts parts(arguments, tile, splits);
      const int blocks = parts.count() <= splits ? parts.count() : 1;
      if (place.split >= blocks) return;
      AttentionForward forward(arguments, tile);
      forward.take_part(parts, place.split);
      if (blocks == 1) {
        forward.take_later_parts(parts);
      } else if (!forward.join(block / splits, place.split, blocks)) {
        return;
      }
      forward.finish();
    });
  }

 private:
  static void clear_padding(const Arguments& arguments, const Tile& tile) {
    const Interval padding = padding_of(tile, tile.queries, arguments.order.tokens);
    if (padding.is_empty()) return;
    SequenceRows<Config>{arguments, tile}.out().clear_padding(tile, arguments.order.tokens);
    if (arguments.lse.data == nullptr) return;
#pragma clang loop unroll(disable) vectorize(disable)
    for (int row = 0; row < (padding.end - padding.begin) * tile.heads; ++row) {
      store_lse<Config>(tile.queries, arguments.lse, tile.first_head + row % tile.heads,
                        padding.begin + row / tile.heads, -infinity(), -infinity());
    }
  }

  AttentionForward(const Arguments& arguments, const Tile& tile)
      : arguments_(arguments), tile_(tile), rows_{arguments, tile} {
    q_.load(tile, rows_.q());
    for (int vector = 0; vector < Rows::kVectors; ++vector)
      logits_[vector] = {arguments, tile, vector};
  }

  [[gnu::noinline]] void take_part(const Parts& parts, int part) {
    state_.clear();
    parts.for_each_step(
        part, [&](Interval keys, bool masked, bool partial) { take(keys, masked, partial); });
  }

  /// The same merges as those of `join`, so that batch invariance holds between the two.
  void take_later_parts(const Parts& parts) {
    if constexpr (Config::kInvariant) {
      if (parts.count() == 1) return;
      State merged = state_;
      for (int part = 1; part < parts.count(); ++part) {
        take_part(parts, part);
        merged.merge(state_);
      }
      state_ = merged;
    }
  }

  /// Returns whether this block was the tile's last, and so has the state of all the keys.
  bool join(i64 tile, int part, int parts) {
    State* states = static_cast<State*>(arguments_.split_out.data) + tile * arguments_.order.splits;
    states[part] = state_;
    int* finished = static_cast<int*>(arguments_.split_lse.data) + tile;
    if (__atomic_add_fetch(finished, 1, __ATOMIC_ACQ_REL) != parts) return false;
    state_ = states[0];
    for (int later = 1; later < parts; ++later) state_.merge(states[later]);
    return true;
  }

  void take(Interval keys, bool masked, bool partial) {
    const int head = tile_.first_head / arguments_.group;
    keys_.load(rows_.k(), head, keys);
    Rows::multiply(scores_, q_, keys_);
    Column decay;
    for (int vector = 0; vector < Rows::kVectors; ++vector) {
      decay[vector] = weigh(vector, keys, masked, Config::kHasMaskMod && partial);
    }
    if constexpr (Config::kLatent) {
      Rows::accumulate(state_.out, decay, scores_, keys_);
    } else {
      values_.load(rows_.v(), head, keys);
      Rows::accumulate(state_.out, decay, scores_, values_);
    }
  }

  /// Turns dot products into weights. Returns the factor for all that was summed before.
  [[gnu::noinline]] Value weigh(int vector, Interval keys, bool masked, bool partial) {
    const Logits<Config> logits = logits_[vector];
    const int count = keys.end - keys.begin;
    Value row_max = state_.row_max[vector];
    for (int i = 0; i < count; ++i) {
      Value logit = logits.template of<float>(scores_[i][vector], keys.begin + i).value;
      if (masked || partial)
        logit = logits.sees(keys.begin + i, partial) ? logit : Value(-infinity());
      scores_[i][vector] = logit;
      row_max = larger(row_max, logit);
    }
    const Value base = State::base_of(row_max);
    Value total(0);
    for (int i = weigh_in_wide_vectors(count, base, total); i < count; ++i) {
      const Value weight = softmax_exp<kLanes>(scores_[i][vector] - base);
      total += weight;
      scores_[i][vector] = logits.drop(weight, keys.begin + i);
    }
    const Value decay = softmax_exp<kLanes>(state_.row_max[vector] - base);
    state_.row_max[vector] = row_max;
    state_.total[vector] = state_.total[vector] * decay + total;
    return decay;
  }

  /// A tile of few rows takes the exponentials of several keys at once. Returns how many it did.
  int weigh_in_wide_vectors(int count, Value base, Value& total) {
    constexpr int kKeys = Rows::kTokensInVector;
    if constexpr (kKeys == 1 || Config::kDropout) {
      return 0;
    } else {
      constexpr int kWide = kKeys * kLanes;
      Vector<float, kWide> bases;
#pragma unroll
      for (int lane = 0; lane < kWide; ++lane) bases[lane] = base[lane % kLanes];
      Vector<float, kWide> totals(0);
      int i = 0;
      for (; i + kKeys <= count; i += kKeys) {
        auto* scores = reinterpret_cast<float*>(scores_ + i);
        const auto weights = softmax_exp<kWide>(load_lanes<kWide>(scores) - bases);
        totals += weights;
        store_lanes<kWide>(scores, weights);
      }
#pragma unroll
      for (int lane = 0; lane < kWide; ++lane) total[lane % kLanes] += totals[lane];
      return i;
    }
  }

  /// Returns the factor for what the keys gave.
  Value add_sinks(int vector) {
    Value sinks;
    for (int lane = 0; lane < kLanes; ++lane) {
      const int head = tile_.row(vector * kLanes + lane).head;
      sinks[lane] = arguments_.sinks.data[head * arguments_.sinks.stride];
    }
    Value decay;
    Value weight;
    state_.merge_total(vector, sinks, Value(1), decay, weight);
    return decay;
  }

  void finish() {
    Column factors;
#pragma clang loop unroll(disable)
    for (int vector = 0; vector < Rows::kVectors; ++vector) {
      Value factor = arguments_.out_scale;
      if constexpr (Config::kSinks) factor *= add_sinks(vector);
      Value& total = state_.total[vector];
      if (outgrows_mask<Config>(arguments_, tile_)) total = not_a_number();
      factors[vector] = total == 0 ? Value(0) : factor / total;
    }
    state_.out.scale(factors);
    state_.out.store(tile_, rows_.out());
    if (arguments_.lse.data == nullptr) return;
    for (int row = 0; tile_.row(row).token < tile_.tokens.end; ++row) {
      const auto [head, token] = tile_.row(row);
      const float total = state_.total[row / kLanes][row % kLanes];
      store_lse<Config>(tile_.queries, arguments_.lse, head, token,
                        state_.row_max[row / kLanes][row % kLanes], __builtin_logf(total));
    }
  }

  const Arguments& arguments_;
  const Tile& tile_;
  SequenceRows<Config> rows_;
  Logits<Config> logits_[Rows::kVectors];
  typename Rows::template Panel<Config::kHeadDim> q_;
  State state_;
  typename Rows::Scores scores_;
  // They are used in turn, so they share their place in the L1 cache.
  union {
    typename Rows::template Tokens<Config::kHeadDim> keys_;
    typename Rows::template Tokens<Config::kValueDim> values_;
  };
};

}  // namespace structjit::kernels
