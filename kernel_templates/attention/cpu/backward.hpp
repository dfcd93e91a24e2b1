#pragma once

#include "attention/cpu/logits.hpp"
#include "attention/cpu/query_sums.hpp"
#include "kit/cpu/entry.hpp"

namespace structjit::kernels {

/// A block owns a tile of queries and gives their gradient or, if `kOwnsKeys`, a tile of keys and
/// gives theirs and their values'. Either way it recomputes the weights of all that the tile meets,
/// so no two blocks add to the same place.
///
/// With `kSumsQueries`, a block is one of the splits of a head's keys. It owns their tiles in turn,
/// and also adds to its own QuerySums, so the weights are computed only once.
template <class Config>
class AttentionBackward {
  using Rows = RowLanes<Config>;
  using Data = typename Config::Data;
  using Value = typename Rows::Value;
  using Column = typename Rows::Column;
  static constexpr int kLanes = Rows::kLanes;
  static constexpr bool kOwnsKeys = Config::kOwnsKeys;
  static constexpr bool kSumsQueries = Config::kSumsQueries;

 public:
  using Arguments = AttentionArguments;

  static void run(const Arguments& arguments, i64 block) {
    if constexpr (kSumsQueries) {
      TilePlace place(arguments.order, block);
      if (arguments.grad_q.data != nullptr) QuerySums<Config>::clear(arguments, place);
      const int room = SequenceTokens(arguments.keys, place.batch).room;
      for (const int split = place.tile; place.tile * arguments.order.tokens < room;
           place.tile += arguments.splits)
        run_keys(arguments, place, split);
    } else if constexpr (kOwnsKeys) {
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
    Rows::load(own_, tile_, tile_.queries, arguments_.q);
    Rows::load(own_values_, tile_, tile_.queries, arguments_.grad_out);
    for (int row = 0; tile_.row(row).token < tile_.tokens.end; ++row) {
      const auto [head, token] = tile_.row(row);
      const RowTerms terms = *tile_.queries.row<const RowTerms>(arguments_.terms, head, token);
      lse_[row / kLanes][row % kLanes] = terms.lse;
      delta_[row / kLanes][row % kLanes] = terms.delta;
    }
    walk(tile_.first_head);
    store_gradient(tile_.queries, arguments_.grad_q);
  }

  void take_keys() {
    Rows::load(own_, tile_, tile_.keys, arguments_.k);
    Rows::load(own_values_, tile_, tile_.keys, arguments_.v);
    if constexpr (kSumsQueries) query_sums_.load_keys(arguments_, tile_);
    for (int i = 0; i < arguments_.group; ++i) walk(tile_.first_head * arguments_.group + i);
    if (arguments_.grad_k.data != nullptr) store_gradient(tile_.keys, arguments_.grad_k);
    if (arguments_.grad_v.data != nullptr)
      Rows::store(grad_v_, tile_, tile_.keys, arguments_.grad_v);
  }

  void walk(int query_head) {
    Logits<Config> logits[Rows::kVectors];
    Column ones;
    for (int vector = 0; vector < Rows::kVectors; ++vector) {
      logits[vector] = {arguments_, tile_, vector, kOwnsKeys ? query_head : -1};
      ones[vector] = 1;
    }
    const SequenceTokens& met = kOwnsKeys ? tile_.queries : tile_.keys;
    const int head = kOwnsKeys ? query_head : query_head / arguments_.group;
    const typename Rows::Steps steps(tile_, kOwnsKeys ? arguments_.by_key : arguments_.by_query,
                                     query_head);
    for (int number = 0; number < steps.steps(); ++number) {
      const auto step = steps[number];
      const Interval tokens = tokens_of<Config::kStep>(steps, step);
      if (tokens.is_empty()) continue;
      met_.load(met, kOwnsKeys ? arguments_.q : arguments_.k, head, tokens);
      met_values_.load(met, kOwnsKeys ? arguments_.grad_out : arguments_.v, head, tokens);
      Rows::multiply(weights_, own_, met_);
      Rows::multiply(grad_scores_, own_values_, met_values_);
      const RowTerms* terms =
          kOwnsKeys ? met.row<const RowTerms>(arguments_.terms, head, 0) : nullptr;
      for (int vector = 0; vector < Rows::kVectors; ++vector) {
        differentiate(vector, logits[vector], tokens, steps.is_masked(step), terms);
      }
      Rows::accumulate(gradient_, ones, grad_scores_, met_);
      if constexpr (kOwnsKeys) Rows::accumulate(grad_v_, ones, weights_, met_values_);
      if constexpr (kSumsQueries) {
        if (arguments_.grad_q.data == nullptr) continue;
        query_sums_.add(QuerySums<Config>::row(arguments_, met, head, split_, tokens.begin),
                        grad_scores_, tile_, tokens);
      }
    }
  }

  /// Turns dot products into weights, and the weights' gradients into those of the scores.
  [[gnu::noinline]] void differentiate(int vector, Logits<Config> logits, Interval tokens,
                                       bool masked, const RowTerms* terms) {
    for (int token = tokens.begin; token < tokens.end; ++token) {
      Value& weight = weights_[token - tokens.begin][vector];
      Value& gradient = grad_scores_[token - tokens.begin][vector];
      const auto [logit, slope] = logits.of(weight, token);
      const Value exponent = logit - (kOwnsKeys ? Value(terms[token].lse) : lse_[vector]);
      // Rounding can lift a huge logit far above its row's log-sum-exp.
      weight = softmax_exp<kLanes>(exponent > 0 ? Value(0) : exponent);
      gradient =
          weight * slope * (gradient - (kOwnsKeys ? Value(terms[token].delta) : delta_[vector]));
      if (masked) {
        weight = logits.where_seen(token, weight, 0);
        gradient = logits.where_seen(token, gradient, 0);
      }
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
  Column delta_ = {};
  // Queries go with grad_out as keys go with values.
  typename Rows::Panel own_;
  typename Rows::Panel own_values_;
  typename Rows::Tokens met_;
  typename Rows::Tokens met_values_;
  typename Rows::Scores weights_;
  typename Rows::Scores grad_scores_;
  typename Rows::Panel gradient_ = {};
  Conditional<kOwnsKeys, typename Rows::Panel, Column> grad_v_ = {};
  Conditional<kSumsQueries, QuerySums<Config>, Column> query_sums_;
};

}  // namespace structjit::kernels
