#pragma once

#include "attention/cuda/groups/roles.hpp"
#include "attention/cuda/results.hpp"
#include "attention/cuda/row_terms.hpp"

namespace structjit::kernels {

/// A tile of queries or keys gives their gradient if `kGradOwn`. One of keys gives that of the
/// values if `kGradValues`.
///
/// With `kSumsQueries`, a tile of keys also adds its share to the gradient of each query it meets.
/// That takes five products in all rather than seven, but the shares arrive in no fixed order.
template <class Config>
class BackwardGroup {
  using Pipe = Pipeline<Config>;
  using Data = typename Config::Data;
  using Met = typename Pipe::Met;
  using Scores = AccFragment<Pipe::kStep>;
  using Rounded = OperandFragment[Pipe::kStep / 16];
  using Sums = AccFragment<Pipe::kDim>;
  using Note = typename Pipe::StepNote;
  static constexpr bool kOwnsKeys = Config::kOwnsKeys;
  static constexpr bool kGradOwn = Config::kGradOwn;
  static constexpr bool kGradValues = Config::kGradValues;
  static constexpr bool kSumsQueries = Config::kSumsQueries;

 public:
  BackwardGroup(const GroupArguments& arguments, int warp)
      : call_(arguments.attention), place_{warp}, shares_(place_.group()) {}

  void run() {
#pragma unroll 1
    for (u32 number = 0;; ++number) {
      const int steps = pipe_.take_tile(number);
      if (steps == 0) break;
      const Tile& tile = pipe_.tile_note(number).tile;
      if constexpr (!kOwnsKeys) find_own_terms(tile);
      grad_own_.clear();
      grad_values_.clear();
#pragma unroll 1
      for (int step = 0; step < steps; ++step) take_step(number, tile);
      pipe_.release(pipe_.tiles);

      if constexpr (kGradOwn) {
        store_gradient<Config>(call_, kOwnsKeys ? call_.grad_k : call_.grad_q, tile,
                               kOwnsKeys ? tile.keys : tile.queries, {place_.row()}, grad_own_,
                               call_.scale);
      }
      if constexpr (kGradValues) {
        store_gradient<Config>(call_, call_.grad_v, tile, tile.keys, {place_.row()}, grad_values_,
                               1);
      }
    }
    if constexpr (kSumsQueries) shares_.dismiss_courier();
  }

 private:
  void find_own_terms(const Tile& tile) {
    const int rows[] = {place_.row() + Scores::row_of(0), place_.row() + Scores::row_of(2)};
    AttentionTerms<Config>::find(call_, tile, rows, own_terms_);
  }

  /// Those of the query that element `i` belongs to.
  RowTerms terms_of(int i) const {
    if constexpr (!kOwnsKeys) return own_terms_[i / 2 % 2];
    const auto term = [&](const float* terms) {
      const float2 pair = *reinterpret_cast<const float2*>(terms + Scores::column_of(i / 2 * 2));
      return i % 2 == 0 ? pair.x : pair.y;
    };
    return {term(pipe_.terms().lse), term(pipe_.terms().delta)};
  }

  StripScores<Config> scoring(const Tile& tile, const Note& note) const {
    return {call_, tile, place_.row(), kOwnsKeys ? note.query_head : -1};
  }

  void start_scores(Scores& scores, int owned, Met met) const {
    wgmma_fence();
    wgmma(scores, SmemOperand<typename Pipe::Owned, true>{pipe_.owned(owned)}, place_.group_row(),
          SmemOperand<Met, true>{met}, 0, false);
    wgmma_commit_group();
  }

  static void start_sums(Sums& sums, const Rounded& left, Met met) {
    fence_operand(sums);
    wgmma_fence();
    wgmma(sums, left, SmemOperand<Met, false>{met}, 0);
    wgmma_commit_group();
  }

  void start_values(const Scores& weights) {
    Rounded rounded;
    to_a_fragments<Data>(rounded, weights);
    start_sums(grad_values_, rounded, pipe_.second_met());
  }

  void take_step(u32 tile_number, const Tile& tile) {
    Scores weights;
    Scores gradients;
    pipe_.first.consumer_wait();
    start_scores(weights, 0, pipe_.first_met());
    pipe_.second.consumer_wait();
    if constexpr (kGradOwn) start_scores(gradients, 1, pipe_.second_met());

    const Note note = pipe_.step_note();
    const bool exactly =
        StripScores<Config>::template needs_exact_scores<kOwnsKeys ? Pipe::kStep / kWarpThreads
                                                                   : 2>([&](int i) {
          return kOwnsKeys ? pipe_.terms().lse[i * kWarpThreads + lane_index()] : own_terms_[i].lse;
        });
    wgmma_wait_group<kGradOwn ? 1 : 0>();
    fence_operand(weights);
    const Scores slopes = scoring(tile, note).to_weights(weights, note.step, exactly, [&](int i) {
      return terms_of(i).lse;
    });
    if (note.masked) scoring(tile, note).hide(weights, note.step, 0);
    fence_operand(weights);

    Rounded rounded;
    if constexpr (kGradOwn) {
      wgmma_wait_group<0>();
      fence_operand(gradients);
      to_score_gradients(gradients, weights, slopes, [&](int i) { return terms_of(i).delta; });
      if (note.masked) hide_gradients(gradients, tile, note);
      to_a_fragments<Data>(rounded, gradients);
    }
    typename QueryShares<Config>::Share share;
    if constexpr (kSumsQueries) shares_.exchange(rounded, place_.row());
    if constexpr (kGradValues) start_values(weights);
    if constexpr (kSumsQueries) shares_.start(share, pipe_.owned(0));
    if constexpr (kGradOwn) start_sums(grad_own_, rounded, pipe_.first_met());

    wgmma_wait_group<kGradOwn ? 1 : 0>();
    pipe_.release(pipe_.second);
    if constexpr (kSumsQueries)
      shares_.post(share, {tile_number, note.query_head, note.step.first[0]});
    wgmma_wait_group<0>();
    if constexpr (kGradOwn) fence_operand(grad_own_);
    if constexpr (kGradValues) fence_operand(grad_values_);
    pipe_.release(pipe_.first);
  }

  void hide_gradients(Scores& gradients, const Tile& tile, const Note& note) const {
    scoring(tile, note).hide(gradients, note.step, 0);
    if constexpr (kSumsQueries) {
      const int rows = tile.tokens.end - tile.tokens.begin - place_.row();
#pragma unroll
      for (int i = 0; i < gradients.kCount; ++i) {
        if (gradients.row_of(i) >= rows) gradients.at[i] = 0;
      }
    }
  }

  const AttentionArguments& call_;
  WarpPlace place_;
  QueryShares<Config> shares_;
  Pipe pipe_;
  RowTerms own_terms_[2];
  Sums grad_own_;
  Sums grad_values_;
};

template <class Config>
using BackwardByGroups = Roles<Config, BackwardGroup<Config>>;

}  // namespace structjit::kernels
