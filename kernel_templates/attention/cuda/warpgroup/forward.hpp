#pragma once

#include "attention/cuda/epilogue.hpp"
#include "attention/cuda/warpgroup/warp_specialized.hpp"
#include "kit/pipeline.hpp"

namespace structjit::kernels {

/// FlashAttention-3's forward pass, with its ping-pong schedule and intra-warpgroup overlap. Each
/// round issues S = Q K^T for one step and O += P V for the step before, and takes the softmax of S
/// while the second GEMM runs. Here the rounds also go straight on from one tile to the next, so a
/// short tile pays for no prologue or drain.
///
/// ptxas would serialise all the wgmmas if one were under a condition. So the block's first P V and
/// its last Q K^T run on meaningless data, and are dropped.
template <class Config>
class ForwardConsumer {
  using Pipe = Pipeline<Config>;
  using Data = typename Config::Data;
  using Scores = AccFragment<Pipe::kStep>;

 public:
  ForwardConsumer(const WarpgroupArgumentsOf<Config>& arguments, int warp)
      : call_(arguments.attention), has_bias_map_(arguments.has_bias_map), place_{warp} {}

  void run() {
    const PingPongBarrier<Config::kWarpgroups, Pipe::kPingPong> ping_pong(place_.warpgroup());
    const float factor = FragmentScores<Config>::factor(call_);
    AccFragment<Pipe::kValueDim> acc_o{};
    OperandFragment weights[Pipe::kStep / 16] = {};
    OnlineSoftmax<Data> softmax;
    bool has_weights = false;
    bool has_acc_o = false;
    u32 tiles_taken = 0;
    int steps_left = 0;
#pragma unroll 1
    for (;;) {
      const bool is_new_tile = steps_left == 0;
      if (is_new_tile) steps_left = pipe_.take_tile(tiles_taken++);
      const bool has_step = steps_left > 0;

      Scores scores;
      if (has_step) pipe_.k_or_q.consumer_wait();
      ShownElements shown;
      if constexpr (Config::kHasMaskMod) {
        // Its loads are under way while the tensor cores run.
        if (const auto& info = pipe_.step_info(); has_step && info.is_partial()) {
          shown = scoring(pipe_.tile_info(tiles_taken - 1).tile)
                      .template find_shown<Pipe::kStep>(info.step, info.pieces);
        }
      }
      ping_pong.wait();
      fence_operand(acc_o);
      wgmma_fence();  // S = Q tile times K tile.
      wgmma(scores, SmemOperand<typename Pipe::ResidentKeys, true>{pipe_.resident_keys()},
            place_.warpgroup_row(),
            SmemOperand<typename Pipe::StreamedKeys, true>{pipe_.k_or_q_tile()}, 0, false);
      wgmma_commit_group();
      if (has_weights) pipe_.v_or_do.consumer_wait();
      wgmma_fence();  // O += P times V tile.
      wgmma(acc_o, weights, SmemOperand<typename Pipe::StreamedValues, false>{pipe_.v_or_do_tile()},
            0, has_acc_o);
      wgmma_commit_group();
      ping_pong.pass();

      const typename Pipe::StepInfo info = pipe_.step_info();
      const OnlineSoftmax<Data> before = softmax;
      if (is_new_tile) softmax = {};
      ShownElements kept;
      if constexpr (Config::kDropout) {
        // It needs no score, so it runs while the tensor cores do.
        if (has_step) {
          kept = scoring(pipe_.tile_info(tiles_taken - 1).tile)
                     .template find_kept<Pipe::kStep>(info.step);
        }
      }
      wgmma_wait_group<1>();
      fence_operand(scores);
      RowPair decay{};
      if (has_step) {
        if constexpr (!Config::kBiasTiles) pipe_.release(pipe_.k_or_q);
        if (--steps_left == 0) pipe_.release(pipe_.tiles);
        to_logits(scores, info, pipe_.tile_info(tiles_taken - 1).tile);
        if constexpr (Config::kBiasTiles) pipe_.release(pipe_.k_or_q);
        decay = info.is_partial() ? softmax.update_shown(scores, factor, shown)
                                  : softmax.update(scores, factor);
        kept.apply(scores, 0);
      }

      fence_operand(scores);
      wgmma_wait_group<0>();
      fence_operand(acc_o);
      if (has_weights) pipe_.release(pipe_.v_or_do);
      to_a_fragments<Data>(weights, scores);
      if (!is_new_tile) {
        // Late in a long row most steps raise no row maximum, so the rescaling can be skipped. But
        // the vote costs as much as 32 multiplications.
        if (acc_o.kCount <= 32 || __any_sync(kWholeWarp, decay.at[0] != 1 || decay.at[1] != 1)) {
          scale_rows(acc_o, decay);
        }
      } else if (has_weights) {
        const auto& finished = pipe_.tile_info(tiles_taken - 2);
        store_output<Config>(call_, finished.tile, finished.split, {place_.row()}, acc_o,
                             before.finish(FragmentScores<Config>::scale(call_)));
      }
      if (!has_step) return;
      has_acc_o = !is_new_tile;
      has_weights = true;
    }
  }

 private:
  FragmentScores<Config> scoring(const Tile& tile) const { return {call_, tile, place_.row()}; }

  void to_logits(Scores& scores, const typename Pipe::StepInfo& info, const Tile& tile) const {
    if (Config::kHasScoreMod && info.masked) {
      scoring(tile).template to_logits<true>(scores, info.step);
    } else if constexpr (!ScoreMod<Config>::kIsIdentity) {
      scoring(tile).template to_logits<false>(scores, info.step);
    }
    if (Config::kBiasTiles && has_bias_map_) {
      pipe_.add_bias(scores, place_.row());
    } else if constexpr (Config::kHasBias) {
      scoring(tile).add_bias(scores, info.step);
    }
    if (info.masked) scoring(tile).apply_mask(scores, info.step, -infinity());
  }

  const AttentionArguments& call_;
  bool has_bias_map_;
  WarpPlace place_;
  Pipe pipe_;
};

template <class Config>
using WarpgroupForward = WarpSpecialized<Config, ForwardConsumer<Config>>;

}  // namespace structjit::kernels
