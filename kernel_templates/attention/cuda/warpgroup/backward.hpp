#pragma once

#include "attention/cuda/epilogue.hpp"
#include "attention/cuda/preprocess.hpp"
#include "attention/cuda/warpgroup/warp_specialized.hpp"

namespace structjit::kernels {

/// FlashAttention-3's backward pass. It gives dQ or dK, whichever is resident, if `kGradResident`,
/// and dV if `kGradValues`. Separate dQ and dK/dV kernels are deterministic.
///
/// With `kAccumulatesDq`, the dK/dV kernel also adds to dQ at each step. That takes five GEMMs in
/// all rather than seven, but the additions come in no fixed order.
template <class Config>
class BackwardConsumer {
  using Pipe = Pipeline<Config>;
  using Data = typename Config::Data;
  using Scores = AccFragment<Pipe::kStep>;
  using Rounded = OperandFragment[Pipe::kStep / 16];
  using StepInfo = typename Pipe::StepInfo;
  static constexpr bool kKvResident = Config::kKvResident;
  static constexpr bool kGradResident = Config::kGradResident;
  static constexpr bool kGradValues = Config::kGradValues;
  static constexpr bool kAccumulatesDq = Config::kAccumulatesDq;
  static constexpr bool kHasSpareRegisters =
      !Config::kSoftcap && !Config::kHasScoreMod &&
      2 * (Pipe::kKeyDim + (kGradValues ? Pipe::kValueDim : 0)) + 5 * Pipe::kStep <= 4 * 208;
  /// The GEMMs keep shared memory so busy that a load takes hundreds of cycles. So a step reads its
  /// LSEs and deltas before it needs them.
  static constexpr bool kPreloads = kKvResident && kHasSpareRegisters;
  /// The tensor cores then make dV while dS is computed.
  static constexpr bool kEarlyDv =
      kGradValues && kHasSpareRegisters && !Config::kHasBias && !Config::kDropout;

 public:
  BackwardConsumer(const WarpgroupArgumentsOf<Config>& arguments, int warp)
      : call_(arguments.attention),
        has_bias_map_(arguments.has_bias_map),
        place_{warp},
        dq_(place_.warpgroup()) {}

  void run() {
#pragma unroll 1
    for (u32 number = 0;; ++number) {
      const int steps = pipe_.take_tile(number);
      if (steps == 0) break;
      const Tile& tile = pipe_.tile_info(number).tile;
      if constexpr (!kKvResident) find_lse_delta(tile);
      grad_resident_.clear();
      grad_values_.clear();
#pragma unroll 1
      for (int step = 0; step < steps; ++step) take_step(number, tile);
      pipe_.release(pipe_.tiles);
      capture_gradients_.flush();

      if constexpr (kGradResident) {
        store_gradient<Config, Config::kHeadDim>(call_, kKvResident ? call_.grad_k : call_.grad_q,
                                                 tile, kKvResident ? tile.keys : tile.queries,
                                                 {place_.row()}, grad_resident_, call_.scale);
      }
      if constexpr (kGradValues) {
        store_gradient<Config, Config::kValueDim>(call_, call_.grad_v, tile, tile.keys,
                                                  {place_.row()}, grad_values_,
                                                  Config::kDropout ? call_.out_scale : 1);
      }
    }
    if constexpr (kAccumulatesDq) dq_.stop_writer();
  }

 private:
  void find_lse_delta(const Tile& tile) {
    const int rows[] = {place_.row() + Scores::row_of(0), place_.row() + Scores::row_of(2)};
    BackwardPreprocess<Config>::find(call_, tile, rows, lse_delta_);
    has_huge_lse_ = FragmentScores<Config>::template needs_exact_scores<2>(
        [&](int i) { return lse_delta_[i].lse; });
  }

  /// The LSEs, or the deltas, of the queries of a lane's elements.
  class QueryNumbers {
   public:
    /// `streamed` has those of a step's columns, and the other two those of a lane's own rows.
    QueryNumbers(const float* streamed, float upper, float lower)
        : streamed_(streamed), rows_{upper, lower} {
#pragma unroll
      for (int n = 0; n < Scores::kCount / 4; ++n) {
        if constexpr (kPreloads) pairs_[n] = read_pair(n);
      }
    }

    float operator()(int i) const {
      if constexpr (!kKvResident) return rows_[i / 2 % 2];
      const float2 pair = kPreloads ? pairs_[i / 4] : read_pair(i / 4);
      return i % 2 == 0 ? pair.x : pair.y;
    }

   private:
    float2 read_pair(int n) const {
      return *reinterpret_cast<const float2*>(streamed_ + Scores::column_of(4 * n));
    }

    const float* streamed_;
    float rows_[2];
    float2 pairs_[Scores::kCount / 4];
  };

  FragmentScores<Config> scoring(const Tile& tile, const StepInfo& info) const {
    return {call_, tile, place_.row(), kKvResident ? info.query_head : -1};
  }

  template <class Resident, class Streamed>
  void gemm_ss(Scores& scores, Resident resident, Streamed streamed) const {
    wgmma_fence();
    wgmma(scores, SmemOperand<Resident, true>{resident}, place_.warpgroup_row(),
          SmemOperand<Streamed, true>{streamed}, 0, false);
    wgmma_commit_group();
  }

  template <class Sums, class Streamed>
  static void gemm_rs(Sums& sums, const Rounded& a, Streamed streamed) {
    fence_operand(sums);
    wgmma_fence();
    wgmma(sums, a, SmemOperand<Streamed, false>{streamed}, 0);
    wgmma_commit_group();
  }

  void gemm_dv(Scores weights, ShownElements kept) {
    kept.apply(weights, 0);
    Rounded rounded;
    to_a_fragments<Data>(rounded, weights);
    gemm_rs(grad_values_, rounded, pipe_.v_or_do_tile());
  }

  void take_step(u32 tile_number, const Tile& tile) {
    Scores weights;
    Scores gradients;
    pipe_.k_or_q.consumer_wait();
    if constexpr (kPreloads) pipe_.v_or_do.consumer_wait();  // Or it would queue behind the loads.
    const StepInfo info = pipe_.step_info();
    const QueryNumbers lse_of(pipe_.lse_delta().lse, lse_delta_[0].lse, lse_delta_[1].lse);
    gemm_ss(weights, pipe_.resident_keys(), pipe_.k_or_q_tile());
    if constexpr (!kPreloads) pipe_.v_or_do.consumer_wait();
    if constexpr (kGradResident) gemm_ss(gradients, pipe_.resident_values(), pipe_.v_or_do_tile());

    const bool exactly = kKvResident ? info.has_huge_lse != 0 : has_huge_lse_;
    ShownElements shown;
    if constexpr (Config::kHasMaskMod) {
      if (info.is_partial())
        shown = scoring(tile, info).template find_shown<Pipe::kStep>(info.step, info.pieces);
    }
    ShownElements kept;
    if constexpr (Config::kDropout)
      kept = scoring(tile, info).template find_kept<Pipe::kStep>(info.step);
    const bool partial = info.is_partial();
    const bool may_pad = Config::kHasScoreMod && info.masked;
    wgmma_wait_group<kGradResident ? 1 : 0>();
    fence_operand(weights);
    const Scores dots = weights;
    const Scores slopes =
        may_pad ? scoring(tile, info).template to_logits_and_slopes<true>(weights, info.step)
                : scoring(tile, info).template to_logits_and_slopes<false>(weights, info.step);
    if (Config::kBiasTiles && has_bias_map_) {
      pipe_.add_bias(weights, place_.row());
    } else if constexpr (Config::kHasBias) {
      scoring(tile, info).add_bias(weights, info.step);
    }
    scoring(tile, info).to_weights(weights, info.step, exactly, lse_of);
    if (partial) shown.apply(weights, 0);
    if (info.masked) scoring(tile, info).apply_mask(weights, info.step, 0);
    fence_operand(weights);

    const QueryNumbers delta_of(pipe_.lse_delta().delta, lse_delta_[0].delta, lse_delta_[1].delta);
    if constexpr (kEarlyDv) gemm_dv(weights, kept);

    Rounded rounded;
    if constexpr (kGradResident) {
      wgmma_wait_group<kEarlyDv ? 1 : 0>();
      fence_operand(gradients);
      if constexpr (Config::kDropout) drop_gradients(gradients, kept, call_.out_scale);
      if constexpr (kKvResident) scatter(dots, weights, gradients, delta_of, tile, info);
      to_score_gradients(gradients, weights, slopes, delta_of);
      if (Config::kHasScoreMod && partial) shown.apply(gradients, 0);  // A slope may be NaN.
      if (info.masked) mask_gradients(gradients, tile, info);
      to_a_fragments<Data>(rounded, gradients);
    }
    typename DqAccumulator<Config>::DqFragment dq;
    if constexpr (kAccumulatesDq) dq_.store_ds(rounded, place_.row());
    if constexpr (kGradValues && !kEarlyDv) gemm_dv(weights, kept);
    if constexpr (kAccumulatesDq) dq_.start(dq, pipe_.resident_keys());
    if constexpr (kGradResident) gemm_rs(grad_resident_, rounded, pipe_.k_or_q_tile());

    wgmma_wait_group<kGradResident ? 1 : 0>();
    pipe_.release(pipe_.v_or_do);
    if constexpr (kAccumulatesDq) dq_.post(dq, {tile_number, info.query_head, info.step.first[0]});
    wgmma_wait_group<0>();
    if constexpr (kGradResident) fence_operand(grad_resident_);
    if constexpr (kGradValues) fence_operand(grad_values_);
    pipe_.release(pipe_.k_or_q);
  }

  /// Adds to the gradients of the bias and of the captures.
  void scatter(const Scores& dots, const Scores& weights, const Scores& gradients,
               const QueryNumbers& delta_of, const Tile& tile, const StepInfo& info) {
    const auto of_logit = [&](int i) { return weights.at[i] * (gradients.at[i] - delta_of(i)); };
    const FragmentScores<Config> own = scoring(tile, info);
    if constexpr (Config::kBiasGradient) own.scatter_bias(weights, info.step, of_logit);
    if constexpr (decltype(capture_gradients_)::kIsNeeded) {
      if (Config::kIsOfDistance && !info.masked) {
        own.scatter_diagonals(capture_gradients_, dots, weights, info.step, of_logit);
      } else {
        own.scatter(capture_gradients_, dots, weights, info.step, of_logit);
      }
    }
  }

  void mask_gradients(Scores& gradients, const Tile& tile, const StepInfo& info) const {
    scoring(tile, info).apply_mask(gradients, info.step, 0);
    if constexpr (kAccumulatesDq) {
      const int rows = tile.tokens.end - tile.tokens.begin - place_.row();
#pragma unroll
      for (int i = 0; i < gradients.kCount; ++i) {
        if (gradients.row_of(i) >= rows) gradients.at[i] = 0;
      }
    }
  }

  const AttentionArguments& call_;
  bool has_bias_map_;
  WarpPlace place_;
  DqAccumulator<Config> dq_;
  Pipe pipe_;
  LseDelta lse_delta_[2] = {};
  bool has_huge_lse_ = false;
  AccFragment<Pipe::kKeyDim> grad_resident_;
  AccFragment<Pipe::kValueDim> grad_values_;
  ScoreGradients<Config, kKvResident && kGradResident> capture_gradients_;
};

template <class Config>
using WarpgroupBackward = WarpSpecialized<Config, BackwardConsumer<Config>>;

}  // namespace structjit::kernels
