#pragma once

#include "attention/cuda/epilogue.hpp"
#include "attention/cuda/warpgroup/warp_specialized.hpp"
#include "kit/pipeline.hpp"

namespace structjit::kernels {

/// FlashAttention-3's forward pass, with its ping-pong schedule and intra-warpgroup overlap. Each
/// round issues S = Q K^T for one step and O += P V for the step before, and starts the softmax of
/// S while the second GEMM runs. Here the rounds also go straight on from one tile to the next, so
/// a short tile pays for no prologue or drain.
///
/// A round's own latency, and not the tensor cores, bounds the speed. So some exponentials are left
/// until that GEMM is over, and the rounding of P and the rescaling of O run in their shadow.
///
/// ptxas would serialise all the wgmmas if one were under a condition. So the block's first P V and
/// its last Q K^T run on meaningless data, and are dropped.
template <class Config>
class ForwardConsumer {
  using Pipe = Pipeline<Config>;
  using Data = typename Config::Data;
  using Scores = AccFragment<Pipe::kStep>;
  using Softmax = OnlineSoftmax<Data>;
  using QTile = SmemOperand<typename Pipe::ResidentKeys, true>;
  /// It saves a third of what Q K^T reads from shared memory.
  static constexpr bool kQInRegisters = Config::kWarpgroups == 2 && Pipe::kKeyDim <= 128 &&
                                        Pipe::kValueDim <= 128 && !Config::kHasScoreMod &&
                                        !Config::kHasBias && !Config::kDropout;
  /// With narrow values, P V is over as soon as the maxima are found.
  static constexpr int kEarlyElements = Pipe::kValueDim <= 64 ? 0 : Scores::kCount / 2;
  static constexpr ShownRuns kAllRuns{~0U};

 public:
  ForwardConsumer(const WarpgroupArgumentsOf<Config>& arguments, int warp)
      : call_(arguments.attention), has_bias_map_(arguments.has_bias_map), place_{warp} {}

  void run() {
    const PingPongBarrier<Config::kWarpgroups, Pipe::kPingPong> ping_pong(place_.warpgroup());
    const float factor = FragmentScores<Config>::factor(call_);
    Softmax softmax;
    bool has_weights = false;
    bool has_acc_o = false;
    u32 tiles_taken = 0;
    int steps_left = 0;
#pragma unroll 1
    for (;;) {
      const bool is_new_tile = steps_left == 0;
      if (is_new_tile) {
        steps_left = pipe_.take_tile(tiles_taken++);
        if constexpr (kQInRegisters) load_q();
      }
      const bool has_step = steps_left > 0;
      const Tile& tile = pipe_.tile_info(tiles_taken - 1).tile;

      if (has_step) pipe_.k_or_q.consumer_wait();
      const typename Pipe::StepInfo info = pipe_.step_info();
      const bool is_partial = has_step && info.is_partial();
      ShownElements shown;
      if constexpr (Config::kHasMaskMod) {
        // Its loads are under way while the tensor cores run.
        if (is_partial)
          shown = scoring(tile).template find_shown<Pipe::kStep>(info.step, info.pieces);
      }
      Scores scores;
      ping_pong.wait();
      issue_gemms(scores, has_weights, has_acc_o);
      ping_pong.pass();

      const Softmax before = softmax;
      if (is_new_tile) softmax = {};
      ShownElements kept;
      if constexpr (Config::kDropout) {
        // It needs no score, so it runs while the tensor cores do.
        if (has_step) kept = scoring(tile).template find_kept<Pipe::kStep>(info.step);
      }
      wgmma_wait_group<1>();
      fence_operand(scores);
      ShownRuns runs{};
      typename Softmax::Raised raised{};
      if (has_step) {
        if constexpr (!Config::kBiasTiles) pipe_.release(pipe_.k_or_q);
        if (--steps_left == 0) pipe_.release(pipe_.tiles);
        to_logits(scores, info, tile);
        if constexpr (Config::kBiasTiles) pipe_.release(pipe_.k_or_q);
        if (is_partial) {
          runs = ShownRuns::of(shown);
          raised = softmax.raise_shown(scores, factor, shown, runs);
          weigh_early(scores, softmax, raised, runs);
        } else {
          raised = softmax.raise(scores, factor);
          weigh_early(scores, softmax, raised, kAllRuns);
        }
        fence_operand(scores);
      }

      wgmma_wait_group<0>();
      fence_operand(acc_o_);
      if (has_weights) pipe_.release(pipe_.v_or_do);
      if (is_new_tile && has_weights) {
        const auto& finished = pipe_.tile_info(tiles_taken - 2);
        store_output<Config>(call_, finished.tile, finished.split, {place_.row()}, acc_o_,
                             before.finish(FragmentScores<Config>::scale(call_)));
      }
      if (!has_step) return;
      if (is_partial) {
        to_weights(scores, softmax, raised, kept, runs);
      } else {
        to_weights(scores, softmax, raised, kept, kAllRuns);
      }
      has_acc_o = !is_new_tile;
      has_weights = true;
    }
  }

 private:
  FragmentScores<Config> scoring(const Tile& tile) const { return {call_, tile, place_.row()}; }

  void load_q() {
#pragma unroll
    for (int i = 0; i < Pipe::kKeyDim / 16; ++i) {
      q_[i] = WarpMma::load<false>(QTile{pipe_.resident_keys()}, place_.row(), 16 * i);
#pragma unroll
      for (u32& word : q_[i].words) fence_register(word);
    }
  }

  void issue_gemms(Scores& scores, bool has_weights, bool has_acc_o) {
    const SmemOperand<typename Pipe::StreamedKeys, true> keys{pipe_.k_or_q_tile()};
    fence_operand(acc_o_);
    wgmma_fence();
    if constexpr (kQInRegisters) {
      wgmma(scores, q_, keys, 0, false);
    } else {
      wgmma(scores, QTile{pipe_.resident_keys()}, place_.warpgroup_row(), keys, 0, false);
    }
    wgmma_commit_group();
    if (has_weights) pipe_.v_or_do.consumer_wait();
    wgmma_fence();
    wgmma(acc_o_, weights_, SmemOperand<typename Pipe::StreamedValues, false>{pipe_.v_or_do_tile()},
          0, has_acc_o);
    wgmma_commit_group();
  }

  static void weigh_early(Scores& logits, Softmax& softmax, const typename Softmax::Raised& raised,
                          ShownRuns runs) {
#pragma unroll
    for (int first = 0; first < kEarlyElements; first += ShownRuns::kElements) {
      if (runs.has(first)) softmax.weigh(logits, raised, first, ShownRuns::kElements);
    }
  }

  /// It rescales O too. At a tile's first step that means nothing, and the next GEMM overwrites it.
  void to_weights(Scores& logits, Softmax& softmax, const typename Softmax::Raised& raised,
                  ShownElements kept, ShownRuns runs) {
    scale_rows(acc_o_, raised.decay);
#pragma unroll
    for (int first = 0; first < logits.kCount; first += ShownRuns::kElements) {
      OperandFragment& weights = weights_[first / ShownRuns::kElements] = {};
      if (!runs.has(first)) continue;
      if (first >= kEarlyElements) softmax.weigh(logits, raised, first, ShownRuns::kElements);
#pragma unroll
      for (int i = first; i < first + ShownRuns::kElements; ++i) {
        if (!kept.has(i)) logits.at[i] = 0;
      }
      weights = to_a_fragment<Data>(logits, 2 * first);
    }
#pragma unroll
    for (OperandFragment& weights : weights_) {
#pragma unroll
      for (u32& word : weights.words) fence_register(word);
    }
  }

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
  OperandFragment q_[Pipe::kKeyDim / 16];
  OperandFragment weights_[Pipe::kStep / 16] = {};
  AccFragment<Pipe::kValueDim> acc_o_{};
};

template <class Config>
using WarpgroupForward = WarpSpecialized<Config, ForwardConsumer<Config>>;

}  // namespace structjit::kernels
