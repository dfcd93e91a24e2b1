#pragma once

#include "attention/cpu/logits.hpp"
#include "attention/cpu/row_lanes.hpp"
#include "attention/tile.hpp"
#include "kit/cpu/access.hpp"
#include "kit/cpu/entry.hpp"
#include "kit/simd/register_tile.hpp"

namespace structjit::kernels {

/// The first kernel of the backward pass. A block finds the LSE and delta of one tile of queries.
template <class Config>
struct BackwardPreprocess {
  using Arguments = AttentionArguments;
  using Data = typename Config::Data;

  static void run(const Arguments& arguments, i64 block) {
    for_each_place<Config>(arguments.order, arguments.queries, block, [&](const TilePlace& place) {
      run_tile(arguments, Tile::of_queries(arguments, place));
    });
  }

 private:
  static void run_tile(const Arguments& arguments, const Tile& tile) {
    const SequenceTokens& queries = tile.queries;
    for (int row = 0; tile.row(row).token < tile.tokens.end; ++row) {
      const auto [head, token] = tile.row(row);
      float delta =
          dot(queries.row<const Data>(arguments.out, head, token), arguments.out.stride,
              queries.row<const Data>(arguments.grad_out, head, token), arguments.grad_out.stride);
      if (arguments.grad_lse.data != nullptr) {
        delta -= *queries.row<const float>(arguments.grad_lse, head, token);
      }
      *queries.row<LseDelta>(arguments.lse_delta, head, token) = {
          usable_lse(*queries.row<const float>(arguments.lse, head, token)), delta};
    }
  }

  static constexpr int kRun = 8;

  static Vector<float, kRun> load_run(const Data* from, i64 stride) {
    if (stride == 1) return load_lanes<kRun>(from);
    Data staged[kRun];
    stage(staged, 1, kRun, from, stride, kRun, Data{});
    return load_lanes<kRun>(staged);
  }

  static float dot(const Data* a, i64 a_stride, const Data* b, i64 b_stride) {
    Vector<float, kRun> sums(0);
    for (int i = 0; i < Config::kHeadDim; i += kRun) {
      sums += load_run(a + i * a_stride, a_stride) * load_run(b + i * b_stride, b_stride);
    }
    const Vector<float, kRun / 2> half = sums.lo + sums.hi;
    return (half[0] + half[1]) + (half[2] + half[3]);
  }
};

/// One split's share of the queries' gradient, which tiles of keys add to in turn. Its vectors run
/// along the depth. It lies in `split_out`, which has `splits` heads for each head of queries.
template <class Config>
class QuerySums {
  using Rows = RowLanes<Config>;
  using Value = typename Rows::Value;
  static constexpr int kLanes = Rows::kLanes;
  static constexpr int kKeys = Rows::kVectors * kLanes;
  static constexpr int kSumVectors = slice_depth(Rows::kDepth, 1) / kLanes;
  static constexpr int kRowVectors = Rows::kRowVectors;

 public:
  static Value* row(const AttentionArguments& arguments, const SequenceTokens& queries, int head,
                    int split, int token) {
    return reinterpret_cast<Value*>(
        queries.row<float>(arguments.split_out, head * arguments.splits + split, token));
  }

  /// For all the heads of queries that share the keys of `place`.
  static void clear(const AttentionArguments& arguments, const TilePlace& place) {
    const SequenceTokens queries(arguments.queries, place.batch);
    for (int i = 0; i < arguments.group; ++i) {
      __builtin_memset(
          row(arguments, queries, place.first_head * arguments.group + i, place.tile, 0), 0,
          sizeof(Value) * kSumVectors * queries.length);
    }
  }

  void load_keys(const AttentionArguments& arguments, const Tile& tile) {
    for (int token = tile.tokens.begin; token < tile.tokens.end; ++token) {
      Value* key = keys_[token - tile.tokens.begin];
      key[kRowVectors - 1] = 0;
      Rows::load_row(
          reinterpret_cast<float*>(key),
          tile.keys.row<const typename Config::Data>(arguments.k, tile.first_head, token),
          arguments.k.stride);
    }
  }

  /// Adds the keys times their `weights` to the rows of `queries`, which start at `sums`.
  [[gnu::noinline]] void add(Value* sums, const typename Rows::Scores& weights, const Tile& tile,
                             Interval queries) const {
    constexpr int kAtOnce = 4;
    // The other keys may hold anything.
    const Interval seen = tile.band.transposed().seen_by_any(queries).within(tile.tokens);
    if (seen.is_empty()) return;
    const Interval keys = seen.from(tile.tokens.begin);
    const int count = queries.end - queries.begin;
    int i = 0;
    for (; i + kAtOnce <= count; i += kAtOnce)
      add_rows<kAtOnce>(sums + i * kSumVectors, weights[i], keys);
    for (; i < count; ++i) add_rows<1>(sums + i * kSumVectors, weights[i], keys);
  }

 private:
  template <int kQueries, int kFirst = 0>
  [[gnu::always_inline]] void add_rows(Value* sums, const Value* weights, Interval keys) const {
    constexpr int kHeld = Config::kRegisters / 8;
    // A last vector joins those before it, since alone it would wait for its loads.
    constexpr int kLeft = kRowVectors - kFirst;
    constexpr int kVectors = kLeft <= kHeld + 1 ? kLeft : kHeld;
    RegisterTile<kQueries, kVectors, kLanes> part;
    part.template add_product<kKeys, 1, kRowVectors * kLanes>(
        reinterpret_cast<const float*>(weights) + keys.begin,
        reinterpret_cast<const float*>(&keys_[keys.begin][kFirst]), keys.end - keys.begin);
    part.add_to(sums + kFirst, kSumVectors);
    if constexpr (kVectors < kLeft) add_rows<kQueries, kFirst + kVectors>(sums, weights, keys);
  }

  Value keys_[kKeys][kRowVectors];
};

/// The last kernel of a backward pass that sums. A block joins the splits of one tile of queries.
template <class Config>
struct AttentionQueryGradient {
  using Arguments = AttentionArguments;
  using Rows = RowLanes<Config>;
  using Value = typename Rows::Value;

  static void run(const Arguments& arguments, i64 block) {
    for_each_place<Config>(arguments.order, arguments.queries, block, [&](const TilePlace& place) {
      run_tile(arguments, Tile::of_queries(arguments, place));
    });
  }

 private:
  static void run_tile(const Arguments& arguments, const Tile& tile) {
    for (int row = 0; tile.row(row).token < tile.tokens.end; ++row) {
      const auto [head, token] = tile.row(row);
      Value total[Rows::kRowVectors] = {};
      for (int split = 0; split < arguments.splits; ++split) {
        const Value* share = QuerySums<Config>::row(arguments, tile.queries, head, split, token);
        for (int i = 0; i < Rows::kRowVectors; ++i) total[i] += share[i];
      }
      for (Value& value : total) value *= arguments.scale;
      Rows::store_row(tile.queries.row<typename Config::Data>(arguments.grad_q, head, token),
                      arguments.grad_q.stride, reinterpret_cast<const float*>(total));
    }
  }
};

/// A block owns a tile of queries and gives their gradient or, if `kKvResident`, a tile of keys and
/// gives theirs and their values'. Either way it recomputes P for all that the tile attends to,
/// so no two blocks add to the same place.
///
/// With `kAccumulatesDq`, a block is one of the splits of a head's keys. It owns their tiles in
/// turn, and also adds to its own QuerySums, so the weights are computed only once.
template <class Config>
class AttentionBackward {
  using Rows = RowLanes<Config>;
  using Data = typename Config::Data;
  using Value = typename Rows::Value;
  using Column = typename Rows::Column;
  static constexpr int kLanes = Rows::kLanes;
  static constexpr bool kKvResident = Config::kKvResident;
  static constexpr bool kAccumulatesDq = Config::kAccumulatesDq;

 public:
  using Arguments = ArgumentsOf<Config>;

  static void run(const Arguments& arguments, i64 block) {
    if constexpr (kAccumulatesDq) {
      TilePlace place(arguments.order, block);
      if (arguments.grad_q.data != nullptr) QuerySums<Config>::clear(arguments, place);
      const int room = SequenceTokens(arguments.keys, place.batch).room;
      for (const int split = place.tile; place.tile * arguments.order.tokens < room;
           place.tile += arguments.splits)
        run_keys(arguments, place, split);
    } else if constexpr (kKvResident) {
      for_each_place<Config>(arguments.order, arguments.keys, block,
                             [&](const TilePlace& place) { run_keys(arguments, place, 0); });
    } else {
      for_each_place<Config>(arguments.order, arguments.queries, block,
                             [&](const TilePlace& place) {
                               const Tile tile = Tile::of_queries(arguments, place);
                               if (!tile.tokens.is_empty())
                                 AttentionBackward(arguments, tile).take_queries();
                             });
    }
  }

 private:
  AttentionBackward(const Arguments& arguments, const Tile& tile, int split = 0)
      : arguments_(arguments), tile_(tile), split_(split) {}

  static void run_keys(const Arguments& arguments, const TilePlace& place, int split) {
    const Tile tile = Tile::of_keys(arguments, place);
    clear_unused_keys(arguments, tile);
    if (!tile.tokens.is_empty()) AttentionBackward(arguments, tile, split).take_keys();
  }

  static void clear_unused_keys(const Arguments& arguments, const Tile& tile) {
    const Interval unused =
        Interval{tile.tokens.begin, tile.tokens.begin + arguments.order.tokens}.within(
            {tile.keys.length, tile.keys.room});
    const HeadTensor gradients[] = {arguments.grad_k, arguments.grad_v};
    for (const HeadTensor& gradient : gradients) {
      for (int token = unused.begin; gradient.data != nullptr && token < unused.end; ++token) {
        Data* row = tile.keys.row<Data>(gradient, tile.first_head, token);
#pragma clang loop unroll(disable)
        for (int i = 0; i < Rows::kDepth; ++i) row[i * gradient.stride] = {};
      }
    }
  }

  void take_queries() {
    Rows::load(resident_, tile_, tile_.queries, arguments_.q);
    Rows::load(resident_values_, tile_, tile_.queries, arguments_.grad_out);
    for (int row = 0; tile_.row(row).token < tile_.tokens.end; ++row) {
      const auto [head, token] = tile_.row(row);
      const LseDelta lse_delta =
          *tile_.queries.row<const LseDelta>(arguments_.lse_delta, head, token);
      lse_[row / kLanes][row % kLanes] = lse_delta.lse;
      delta_[row / kLanes][row % kLanes] = lse_delta.delta;
      remainders_[row / kLanes][row % kLanes] = remainder_of(head, token);
    }
    walk(tile_.first_head);
    store_gradient(tile_.queries, arguments_.grad_q);
  }

  void take_keys() {
    Rows::load(resident_, tile_, tile_.keys, arguments_.k);
    Rows::load(resident_values_, tile_, tile_.keys, arguments_.v);
    if constexpr (kAccumulatesDq) query_sums_.load_keys(arguments_, tile_);
    for (int i = 0; i < arguments_.group; ++i) walk(tile_.first_head * arguments_.group + i);
    capture_gradients_.flush();
    if (arguments_.grad_k.data != nullptr) store_gradient(tile_.keys, arguments_.grad_k);
    if (arguments_.grad_v.data != nullptr)
      Rows::store(grad_v_, tile_, tile_.keys, arguments_.grad_v);
  }

  void walk(int query_head) {
    Logits<Config> logits[Rows::kVectors];
    Column ones;
    for (int vector = 0; vector < Rows::kVectors; ++vector) {
      logits[vector] = {arguments_, tile_, vector, kKvResident ? query_head : -1};
      ones[vector] = 1;
    }
    const SequenceTokens& streamed = kKvResident ? tile_.queries : tile_.keys;
    const int head = kKvResident ? query_head : query_head / arguments_.group;
    const typename Rows::Steps steps(tile_, kKvResident ? arguments_.by_key : arguments_.by_query,
                                     query_head);
    const PartialLine<Config> line(arguments_, tile_, query_head);
    for (int number = 0; number < steps.steps(); ++number) {
      const auto step = steps[number];
      const Interval tokens = tokens_of<Config::kStep>(steps, step);
      if (tokens.is_empty()) continue;
      streamed_.load(streamed, kKvResident ? arguments_.q : arguments_.k, head, tokens);
      streamed_values_.load(streamed, kKvResident ? arguments_.grad_out : arguments_.v, head,
                            tokens);
      Rows::multiply(weights_, resident_, streamed_);
      Rows::multiply(grad_scores_, resident_values_, streamed_values_);
      for (int vector = 0; vector < Rows::kVectors; ++vector) {
        differentiate(vector, logits[vector], tokens, steps.is_masked(step),
                      line.slot_of(tokens.begin) != kNotPartial, head);
      }
      Rows::accumulate(gradient_, ones, grad_scores_, streamed_);
      if constexpr (kKvResident) Rows::accumulate(grad_v_, ones, weights_, streamed_values_);
      if constexpr (kAccumulatesDq) {
        if (arguments_.grad_q.data == nullptr) continue;
        query_sums_.add(QuerySums<Config>::row(arguments_, streamed, head, split_, tokens.begin),
                        grad_scores_, tile_, tokens);
      }
    }
  }

  float remainder_of(int head, int token) const {
    if constexpr (!Config::kHasScoreMod) return 0;
    return tile_.queries.row<const float>(arguments_.lse, head, token)[arguments_.lse.stride];
  }

  /// Turns dot products into weights, and the weights' gradients into those of the scores.
  [[gnu::noinline]] void differentiate(int vector, Logits<Config> logits, Interval tokens,
                                       bool masked, bool partial, int head) {
    const LseDelta* lse_delta =
        kKvResident ? tile_.queries.row<const LseDelta>(arguments_.lse_delta, head, 0) : nullptr;
    for (int token = tokens.begin; token < tokens.end; ++token) {
      Value& weight = weights_[token - tokens.begin][vector];
      Value& gradient = grad_scores_[token - tokens.begin][vector];
      const Value dot = weight;
      const auto [logit, slope] = logits.template of<user::Dual<float>>(dot, token);
      Value exponent = logit - (kKvResident ? Value(lse_delta[token].lse) : lse_[vector]);
      if constexpr (Config::kHasScoreMod)
        exponent -= kKvResident ? Value(remainder_of(head, token)) : remainders_[vector];
      // Rounding can lift a huge logit far above its row's log-sum-exp.
      weight = softmax_exp<kLanes>(exponent > 0 ? Value(0) : exponent);
      const Value centred =
          gradient - (kKvResident ? Value(lse_delta[token].delta) : delta_[vector]);
      gradient = weight * slope * centred;
      if (masked || (Config::kHasMaskMod && partial)) {
        const auto sees = logits.sees(token, partial);
        weight = sees ? weight : Value(0);
        gradient = sees ? gradient : Value(0);
      }
      if constexpr (decltype(capture_gradients_)::kIsNeeded)
        logits.scatter(capture_gradients_, weight != 0 ? weight * centred : Value(0), dot, token);
    }
  }

  void store_gradient(const SequenceTokens& sequence, const HeadTensor& tensor) {
    Column scale;
    for (Value& value : scale) value = arguments_.scale;
    Rows::scale(gradient_, scale);
    Rows::store(gradient_, tile_, sequence, tensor);
  }

  const Arguments& arguments_;
  const Tile& tile_;
  int split_;
  Column lse_ = {};
  Column remainders_ = {};
  Column delta_ = {};
  // Queries go with grad_out as keys go with values.
  typename Rows::Panel resident_;
  typename Rows::Panel resident_values_;
  typename Rows::Tokens streamed_;
  typename Rows::Tokens streamed_values_;
  typename Rows::Scores weights_;
  typename Rows::Scores grad_scores_;
  typename Rows::Panel gradient_ = {};
  Conditional<kKvResident, typename Rows::Panel, Column> grad_v_ = {};
  ScoreGradients<Config, kKvResident> capture_gradients_;
  Conditional<kAccumulatesDq, QuerySums<Config>, Column> query_sums_;
};

}  // namespace structjit::kernels
