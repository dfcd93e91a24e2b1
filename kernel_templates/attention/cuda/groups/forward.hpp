#pragma once

#include "attention/cuda/groups/roles.hpp"
#include "attention/cuda/results.hpp"
#include "kit/pipeline/ping_pong.hpp"

namespace structjit::kernels {

/// Each round starts the scores of one step and the weighted values of the step before, and takes
/// the softmax of the first while the second runs. The rounds go straight on from one tile to the
/// next, so a short tile loses nothing to starting and finishing.
///
/// A product under a condition would make the compiler run them all one at a time. So the block's
/// first round has values, and its last has scores, that mean nothing and are dropped.
template <class Config>
class ForwardGroup {
  using Pipe = Pipeline<Config>;
  using Data = typename Config::Data;
  using Scores = AccFragment<Pipe::kStep>;

 public:
  ForwardGroup(const GroupArguments& arguments, int warp)
      : call_(arguments.attention), place_{warp} {}

  void run() {
    const PingPongBarrier<Config::kWarpgroups, Pipe::kTurn> turns(place_.group());
    const float factor = StripScores<Config>::factor(call_);
    AccFragment<Pipe::kDim> sums{};
    OperandFragment weights[Pipe::kStep / 16] = {};
    OnlineSoftmax<Data> softmax;
    bool has_weights = false;
    bool has_sums = false;
    u32 tiles_taken = 0;
    int steps_left = 0;
#pragma unroll 1
    for (;;) {
      const bool is_new_tile = steps_left == 0;
      if (is_new_tile) steps_left = pipe_.take_tile(tiles_taken++);
      const bool has_step = steps_left > 0;

      Scores scores;
      if (has_step) pipe_.first.consumer_wait();
      turns.wait();
      fence_operand(sums);
      wgmma_fence();
      wgmma(scores, SmemOperand<typename Pipe::Owned, true>{pipe_.owned(0)}, place_.group_row(),
            SmemOperand<typename Pipe::Met, true>{pipe_.first_met()}, 0, false);
      wgmma_commit_group();
      if (has_weights) pipe_.second.consumer_wait();
      wgmma_fence();
      wgmma(sums, weights, SmemOperand<typename Pipe::Met, false>{pipe_.second_met()}, 0, has_sums);
      wgmma_commit_group();
      turns.pass();

      const typename Pipe::StepNote note = pipe_.step_note();
      const OnlineSoftmax<Data> before = softmax;
      if (is_new_tile) softmax = {};
      wgmma_wait_group<1>();
      fence_operand(scores);
      RowPair decay{};
      if (has_step) {
        pipe_.release(pipe_.first);
        if (--steps_left == 0) pipe_.release(pipe_.tiles);
        to_logits(scores, note, pipe_.tile_note(tiles_taken - 1).tile);
        decay = softmax.update(scores, factor);
      }

      fence_operand(scores);
      wgmma_wait_group<0>();
      fence_operand(sums);
      if (has_weights) pipe_.release(pipe_.second);
      to_a_fragments<Data>(weights, scores);
      if (!is_new_tile) {
        // Late in a long row most steps raise no peak, but to ask costs as much as 32 products.
        if (sums.kCount <= 32 || __any_sync(kWholeWarp, decay.at[0] != 1 || decay.at[1] != 1)) {
          scale_rows(sums, decay);
        }
      } else if (has_weights) {
        const auto& finished = pipe_.tile_note(tiles_taken - 2);
        store_output<Config>(call_, finished.tile, finished.split, {place_.row()}, sums,
                             before.finish(StripScores<Config>::scale(call_)));
      }
      if (!has_step) return;
      has_sums = !is_new_tile;
      has_weights = true;
    }
  }

 private:
  void to_logits(Scores& scores, const typename Pipe::StepNote& note, const Tile& tile) const {
    if constexpr (Config::kSoftcap || Config::kAlibi) {
      StripScores<Config>(call_, tile, place_.row()).to_logits(scores, note.step);
    }
    if (note.masked)
      StripScores<Config>(call_, tile, place_.row()).hide(scores, note.step, -infinity());
  }

  const AttentionArguments& call_;
  WarpPlace place_;
  Pipe pipe_;
};

template <class Config>
using ForwardByGroups = Roles<Config, ForwardGroup<Config>>;

}  // namespace structjit::kernels
