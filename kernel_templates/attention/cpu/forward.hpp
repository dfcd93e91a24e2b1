#pragma once

#include "attention/cpu/logits.hpp"
#include "attention/cpu/row_lanes.hpp"
#include "kit/cpu/entry.hpp"

namespace structjit::kernels {

/// A block takes one tile of queries through its keys, with an online softmax.
template <class Config>
class AttentionForward {
  using Rows = typename Config::Layout;
  using Value = typename Rows::Value;
  using Column = typename Rows::Column;
  static constexpr int kLanes = Rows::kLanes;

 public:
  using Arguments = ArgumentsOf<Config>;

  static void run(const Arguments& arguments, i64 block) {
    for_each_place<Config>(arguments.order, arguments.queries, block, [&](const TilePlace& place) {
      run_tile(arguments, Tile::of_queries(arguments, place));
    });
  }

 private:
  static void run_tile(const Arguments& arguments, const Tile& tile) {
    if (tile.tokens.is_empty()) return;
    AttentionForward forward(arguments, tile);
    const typename Rows::Steps steps(tile, arguments.by_query, tile.first_head);
    const PartialLine<Config> line(arguments, tile, tile.first_head);
    for (int number = 0; number < steps.steps(); ++number) {
      const auto step = steps[number];
      const Interval keys = tokens_of<Config::kStep>(steps, step);
      if (!keys.is_empty())
        forward.take(keys, steps.is_masked(step), line.slot_of(keys.begin) != kNotPartial);
    }
    forward.finish();
  }

  AttentionForward(const Arguments& arguments, const Tile& tile)
      : arguments_(arguments), tile_(tile) {
    Rows::load(q_, tile, tile.queries, arguments.q);
    for (int vector = 0; vector < Rows::kVectors; ++vector) {
      logits_[vector] = {arguments, tile, vector};
      row_max_[vector] = -infinity();
    }
  }

  void take(Interval keys, bool masked, bool partial) {
    const int head = tile_.first_head / arguments_.group;
    tokens_.load(tile_.keys, arguments_.k, head, keys);
    Rows::multiply(scores_, q_, tokens_);
    Column decay;
    for (int vector = 0; vector < Rows::kVectors; ++vector) {
      decay[vector] = weigh(vector, keys, masked, Config::kHasMaskMod && partial);
    }
    tokens_.load(tile_.keys, arguments_.v, head, keys);
    Rows::accumulate(out_, decay, scores_, tokens_);
  }

  /// Turns dot products into weights. Returns the factor for all that was summed before.
  [[gnu::noinline]] Value weigh(int vector, Interval keys, bool masked, bool partial) {
    const Logits<Config> logits = logits_[vector];
    const int count = keys.end - keys.begin;
    Value row_max = row_max_[vector];
    for (int i = 0; i < count; ++i) {
      Value logit = logits.template of<float>(scores_[i][vector], keys.begin + i).value;
      if (masked || partial)
        logit = logits.sees(keys.begin + i, partial) ? logit : Value(-infinity());
      scores_[i][vector] = logit;
      row_max = larger(row_max, logit);
    }
    const Value base = row_max == -infinity() ? Value(0) : row_max;
    Value total(0);
    for (int i = 0; i < count; ++i) {
      total += scores_[i][vector] = softmax_exp<kLanes>(scores_[i][vector] - base);
    }
    const Value decay = softmax_exp<kLanes>(row_max_[vector] - base);
    row_max_[vector] = row_max;
    total_[vector] = total_[vector] * decay + total;
    return decay;
  }

  void finish() {
    Column factors;
    for (int vector = 0; vector < Rows::kVectors; ++vector) {
      if (outgrows_mask<Config>(arguments_, tile_)) total_[vector] = not_a_number();
      factors[vector] = total_[vector] == 0 ? Value(0) : 1 / total_[vector];
    }
    Rows::scale(out_, factors);
    Rows::store(out_, tile_, tile_.queries, arguments_.out);
    if (arguments_.lse.data == nullptr) return;
    for (int row = 0; tile_.row(row).token < tile_.tokens.end; ++row) {
      const auto [head, token] = tile_.row(row);
      const float total = total_[row / kLanes][row % kLanes];
      store_lse<Config>(tile_.queries, arguments_.lse, head, token,
                        row_max_[row / kLanes][row % kLanes], __builtin_logf(total));
    }
  }

  const Arguments& arguments_;
  const Tile& tile_;
  Logits<Config> logits_[Rows::kVectors];
  Column row_max_;
  Column total_ = {};
  typename Rows::Panel q_;
  typename Rows::Panel out_ = {};
  typename Rows::Scores scores_;
  typename Rows::Tokens tokens_;
};

}  // namespace structjit::kernels
