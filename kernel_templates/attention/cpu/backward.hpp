#pragma once

#include "attention/cpu/bias_gradient.hpp"
#include "attention/cpu/logits.hpp"
#include "attention/cpu/query_sums.hpp"
#include "attention/cpu/row_lanes.hpp"
#include "kit/cpu/entry.hpp"

namespace structjit::kernels {

/// A block owns a tile of queries and gives their gradient or, if `kKvResident`, a tile of keys and
/// gives theirs and their values'. Either way it recomputes P for all that the tile attends to,
/// so no two blocks add to the same place.
///
/// With `kAccumulatesDq`, a block is one of the splits of a head's keys. It owns their tiles in
/// turn, and also adds to its own QuerySums, so the weights are computed only once.
template <class Config>
class AttentionBackward {
  using Rows = RowLanes<Config>;
  using Value = typename Rows::Value;
  using Column = typename Rows::Column;
  using Steps = Walk<Config::kStep, Config::kBlock>;
  template <int kDepth>
  using Panel = typename Rows::template Panel<kDepth>;
  template <int kDepth>
  using Tokens = typename Rows::template Tokens<kDepth>;
  static constexpr int kLanes = Rows::kLanes;
  static constexpr bool kKvResident = Config::kKvResident;
  static constexpr bool kAccumulatesDq = Config::kAccumulatesDq;
  static constexpr bool kSumsBias = kKvResident && Config::kBiasGradient;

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
      : arguments_(arguments), tile_(tile), rows_{arguments, tile}, split_(split) {}

  static void run_keys(const Arguments& arguments, const TilePlace& place, int split) {
    const Tile tile = Tile::of_keys(arguments, place);
    const SequenceRows<Config> rows{arguments, tile};
    rows.grad_k().clear_padding(tile, arguments.order.tokens);
    rows.grad_v().clear_padding(tile, arguments.order.tokens);
    if (!tile.tokens.is_empty()) AttentionBackward(arguments, tile, split).take_keys();
  }

  void take_queries() {
    resident_.load(tile_, rows_.q());
    resident_values_.load(tile_, rows_.grad_out());
    for (int row = 0; tile_.row(row).token < tile_.tokens.end; ++row) {
      const auto [head, token] = tile_.row(row);
      const LseDelta lse_delta =
          *tile_.queries.row<const LseDelta>(arguments_.lse_delta, head, token);
      lse_[row / kLanes][row % kLanes] = lse_delta.lse;
      delta_[row / kLanes][row % kLanes] = lse_delta.delta;
      remainders_[row / kLanes][row % kLanes] = remainder_of(head, token);
    }
    walk(tile_.first_head);
    store(gradient_, arguments_.scale, rows_.grad_q());
  }

  void take_keys() {
    resident_.load(tile_, rows_.k());
    resident_values_.load(tile_, rows_.v());
    if constexpr (kAccumulatesDq) query_sums_.load_keys(arguments_, tile_);
    for (int i = 0; i < arguments_.group; ++i) walk(tile_.first_head * arguments_.group + i);
    capture_gradients_.flush();
    store(gradient_, arguments_.scale, rows_.grad_k());
    store(grad_v_, arguments_.out_scale, rows_.grad_v());
  }

  void walk(int query_head) {
    Logits<Config> logits[Rows::kVectors];
    Column ones;
    for (int vector = 0; vector < Rows::kVectors; ++vector) {
      logits[vector] = {arguments_, tile_, vector, kKvResident ? query_head : -1};
      ones[vector] = 1;
    }
    const int head = kKvResident ? query_head : query_head / arguments_.group;
    const Steps steps(tile_, kKvResident ? arguments_.by_key : arguments_.by_query, query_head);
    const PartialLine<Config> line(arguments_, tile_, query_head);
    for (int number = 0; number < steps.steps(); ++number) {
      const auto step = steps[number];
      const Interval tokens = tokens_of<Config::kStep>(steps, step);
      if (tokens.is_empty()) continue;
      streamed_.load(kKvResident ? rows_.q() : rows_.k(), head, tokens);
      streamed_values_.load(kKvResident ? rows_.grad_out() : rows_.v(), head, tokens);
      Rows::multiply(weights_, resident_, streamed_);
      Rows::multiply(grad_scores_, resident_values_, streamed_values_);
      for (int vector = 0; vector < Rows::kVectors; ++vector) {
        differentiate(vector, logits[vector], tokens, steps.is_masked(step),
                      line.slot_of(tokens.begin) != kNotPartial, head);
      }
      if constexpr (kSumsBias) bias_gradient_.add(arguments_, tile_, head, tokens);
      Rows::accumulate(gradient_, ones, grad_scores_, streamed_);
      if constexpr (kKvResident) Rows::accumulate(grad_v_, ones, weights_, streamed_values_);
      if constexpr (kAccumulatesDq) {
        if (arguments_.grad_q.data == nullptr) continue;
        query_sums_.add(
            QuerySums<Config>::row(arguments_, tile_.queries, head, split_, tokens.begin),
            grad_scores_, tile_, tokens);
      }
    }
  }

  float remainder_of(int head, int token) const {
    if constexpr (!Config::kHasRemainders) return 0;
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
      if constexpr (Config::kHasRemainders)
        exponent -= kKvResident ? Value(remainder_of(head, token)) : remainders_[vector];
      // Rounding can lift a huge logit far above its row's log-sum-exp.
      weight = softmax_exp<kLanes>(exponent > 0 ? Value(0) : exponent);
      if constexpr (Config::kDropout)
        gradient = logits.drop(gradient * arguments_.out_scale, token);
      const Value centred =
          gradient - (kKvResident ? Value(lse_delta[token].delta) : delta_[vector]);
      gradient = weight * slope * centred;
      if (masked || (Config::kHasMaskMod && partial)) {
        const auto sees = logits.sees(token, partial);
        weight = sees ? weight : Value(0);
        gradient = sees ? gradient : Value(0);
      }
      const Value of_logit = weight != 0 ? weight * centred : Value(0);
      if constexpr (decltype(capture_gradients_)::kIsNeeded)
        logits.scatter(capture_gradients_, of_logit, dot, token);
      if constexpr (kSumsBias) bias_gradient_.terms[token - tokens.begin][vector] = of_logit;
      if constexpr (kKvResident) weight = logits.drop(weight, token);
    }
  }

  template <int kDepth>
  void store(Panel<kDepth>& gradient, float factor,
             const TokenRows<typename Config::Data, kDepth>& to) {
    if (to.tensor.data == nullptr) return;
    Column factors;
    for (Value& value : factors) value = factor;
    gradient.scale(factors);
    gradient.store(tile_, to);
  }

  const Arguments& arguments_;
  const Tile& tile_;
  SequenceRows<Config> rows_;
  int split_;
  Column lse_ = {};
  Column remainders_ = {};
  Column delta_ = {};
  // Queries go with grad_out as keys go with values.
  Panel<Config::kHeadDim> resident_;
  Panel<Config::kValueDim> resident_values_;
  Tokens<Config::kHeadDim> streamed_;
  Tokens<Config::kValueDim> streamed_values_;
  typename Rows::Scores weights_;
  typename Rows::Scores grad_scores_;
  Panel<Config::kHeadDim> gradient_ = {};
  Conditional<kKvResident, Panel<Config::kValueDim>, Column> grad_v_ = {};
  ScoreGradients<Config, kKvResident> capture_gradients_;
  Conditional<kAccumulatesDq, QuerySums<Config>, Column> query_sums_;
  Conditional<kSumsBias, BiasGradient<Config>, Column> bias_gradient_;
};

}  // namespace structjit::kernels
