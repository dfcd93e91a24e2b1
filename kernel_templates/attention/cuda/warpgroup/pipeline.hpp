#pragma once

#include "attention/cuda/warpgroup/arguments.hpp"
#include "attention/score_mod.hpp"
#include "attention/walk.hpp"
#include "kit/gemm/warp_mma.hpp"
#include "kit/gemm/warpgroup_mma.hpp"
#include "kit/pipeline.hpp"
#include "kit/ptx/barrier.hpp"

namespace structjit::kernels {

/// All that passes through shared memory from the producer warp to the consumer warpgroups, in
/// three mbarrier pipelines. Each warp has its own copy of this, with its pipeline states.
///
///                      tiles (resident)    k_or_q    v_or_do
///   forward            Q                   K         V
///   backward, dQ       Q and dO            K         V
///   backward, dK/dV    K and V             Q         dO
template <class Config>
struct Pipeline {
  using Data = typename Config::Data;
  static constexpr int kRows = Config::kWarpgroups * kWgmmaM;
  static constexpr int kStep = Config::kStep;
  static constexpr int kKeyDim = Config::kPaddedDim;
  static constexpr int kValueDim = Config::kPaddedValueDim;
  static constexpr int kConsumerWarps = Config::kWarpgroups * kWarpgroupThreads / kWarpThreads;
  static_assert(Config::kBlock == 0 || Config::kBlock % kRows == 0);

  template <int kTokens, int kDim>
  using Tokens = SmemTile<Data, kTokens, kDim, kDim % 64 == 0 ? 64 : 32>;
  // Q is like K, and dO like V.
  using ResidentKeys = Tokens<kRows, kKeyDim>;
  using ResidentValues = Tokens<kRows, kValueDim>;
  using StreamedKeys = Tokens<kStep, kKeyDim>;
  using StreamedValues = Tokens<kStep, kValueDim>;
  static constexpr int kResidentBytes =
      ResidentKeys::kBytes + (Config::kGradResident ? ResidentValues::kBytes : 0);
  /// Its lines are queries. It comes with the stage of `k_or_q`, if TMA can bring it.
  using BiasTile = SmemTile<typename Config::Bias, Config::kKvResident ? kStep : kRows,
                            Config::kKvResident ? kRows : kStep>;
  static constexpr int kBiasBytes = Config::kBiasTiles ? BiasTile::kBytes : 0;
  /// TMA starts only at a page's run, and at 16 bytes of a bias.
  using Steps = Walk<kStep, Config::kBlock,
                     Config::kPaged || Config::kBiasTiles ? Origin::zero : Origin::first_seen>;
  /// dS, transposed, from which the dK/dV kernel makes dQ.
  using DsTile = SmemTile<Data, kRows, kStep>;

  /// The first of each kind of NamedBarrier. All but kDsReady have one for each warpgroup.
  enum BarrierNumber { kDsReady = 1, kPingPong = 2, kPosted = 6, kCollected = 10 };

  /// A tile has one step at least, so 0 says that there are no more.
  struct TileInfo {
    Tile tile;
    Split split;
    int steps;
  };

  /// It comes with the stage of `k_or_q`.
  struct alignas(16) PlainStepInfo {
    typename Steps::Step step;
    int masked;  ///< By the Band, or by padding.
    int query_head;
    int has_huge_lse;  ///< In the dK/dV kernel.

    static constexpr bool is_partial() { return false; }
  };
  struct StepInfoWithPieces : PlainStepInfo {
    PartialPieces<Steps::kPieces> pieces;

    bool is_partial() const { return pieces.is_partial(); }
  };
  using StepInfo = Conditional<Config::kHasMaskMod, StepInfoWithPieces, PlainStepInfo>;

  /// What the dK/dV kernel needs of a step's queries.
  struct StepLseDelta {
    float lse[kStep];
    float delta[kStep];
  };

  /// Where a partial dQ goes.
  struct alignas(16) DqLabel {
    u32 tile;
    int query_head;
    int first;
  };

  MbarrierPipeline<Config::kResidentStages> tiles{dynamic_shared() + kBarriersAt};
  MbarrierPipeline<Config::kKOrQStages> k_or_q{tiles.barriers + tiles.kBytes};
  MbarrierPipeline<Config::kVOrDoStages> v_or_do{k_or_q.barriers + k_or_q.kBytes};

  void initialise() const {
    tiles.initialise(kConsumerWarps);
    k_or_q.initialise(kConsumerWarps);
    v_or_do.initialise(kConsumerWarps);
    fence_mbarrier_init();
  }

  ResidentKeys resident_keys() const { return {dynamic_shared() + tiles.stage * kResidentBytes}; }
  ResidentValues resident_values() const {
    return {resident_keys().address + ResidentKeys::kBytes};
  }
  StreamedKeys k_or_q_tile() const {
    return {dynamic_shared() + kKOrQAt + k_or_q.stage * StreamedKeys::kBytes};
  }
  StreamedValues v_or_do_tile() const {
    return {dynamic_shared() + kVOrDoAt + v_or_do.stage * StreamedValues::kBytes};
  }
  BiasTile bias_tile() const { return {dynamic_shared() + kBiasAt + k_or_q.stage * kBiasBytes}; }
  static DsTile ds_tile(u32 parity) { return {dynamic_shared() + kDsAt + parity * DsTile::kBytes}; }

  static u32 dq_buffers() { return dynamic_shared() + kDqBuffersAt; }
  static DqLabel& dq_label(int warpgroup) {
    return shared_pointer<DqLabel>(dynamic_shared() + kLabelsAt)[warpgroup];
  }

  StepLseDelta& lse_delta() const {
    return shared_pointer<StepLseDelta>(dynamic_shared() + kLseDeltaAt)[k_or_q.stage];
  }
  StepInfo& step_info() const {
    return shared_pointer<StepInfo>(dynamic_shared() + kStepInfosAt)[k_or_q.stage];
  }

  /// `number` counts the block's tiles. A TileInfo is written before its tile's stage is free and
  /// read after that is released, so there are more of them than stages.
  static TileInfo& tile_info(u32 number) {
    return shared_pointer<TileInfo>(dynamic_shared() + kTileInfosAt)[number % kTileInfos];
  }

  /// Waits for a tile, and returns its steps as a value that is known to be the same in all lanes.
  int take_tile(u32 number) const {
    tiles.consumer_wait();
    return shuffle_from(tile_info(number).steps, 0);
  }

  /// Adds the stage's BiasTile to the logits of a warp's rows.
  void add_bias(AccFragment<kStep>& logits, int row) const {
    const SmemOperand<BiasTile, !Config::kKvResident> bias{bias_tile()};
    if constexpr (kSame<typename Config::Bias, bool>) {
#pragma unroll
      for (int i = 0; i < logits.kCount; ++i) {
        if (*shared_pointer<u8>(bias.at(row + logits.row_of(i), logits.column_of(i))) == 0)
          logits.at[i] = -infinity();
      }
    } else {
#pragma unroll
      for (int first = 0; first < kStep; first += 16) {
        // An A fragment is laid out as an accumulator is.
        const OperandFragment pairs = WarpMma::load<false>(bias, row, first);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
          float& logit = logits.at[first / 2 + i];
          logit = __fadd_rn(logit, widen(Data{u16(pairs.words[i / 2] >> i % 2 * 16)}));
        }
      }
    }
  }

  /// The consumer release: this warp has finished with the pipeline's stage.
  template <class PipelineType>
  static void release(PipelineType& pipeline) {
    __syncwarp();
    pipeline.empty().arrive_if(lane_index() == 0);
    pipeline.advance();
  }

 private:
  static constexpr int kTileInfos = 8;
  static constexpr int kKOrQAt = Config::kResidentStages * kResidentBytes;
  static constexpr int kVOrDoAt = kKOrQAt + Config::kKOrQStages * StreamedKeys::kBytes;
  static constexpr int kBiasAt = kVOrDoAt + Config::kVOrDoStages * StreamedValues::kBytes;
  static constexpr int kDsAt = kBiasAt + Config::kKOrQStages * kBiasBytes;
  static constexpr int kDqBuffersAt = kDsAt + (Config::kAccumulatesDq ? 2 * DsTile::kBytes : 0);
  static constexpr int kLseDeltaAt =
      kDqBuffersAt + (Config::kAccumulatesDq ? kStep * kKeyDim * sizeof(float) : 0);
  static constexpr int kStepInfosAt =
      kLseDeltaAt + (Config::kKvResident ? Config::kKOrQStages * sizeof(StepLseDelta) : 0);
  static constexpr int kLabelsAt = kStepInfosAt + Config::kKOrQStages * sizeof(StepInfo);
  static constexpr int kTileInfosAt = kLabelsAt + Config::kWarpgroups * sizeof(DqLabel);
  static constexpr int kBarriersAt = kTileInfosAt + kTileInfos * sizeof(TileInfo);
  static_assert(kBarriersAt + MbarrierPipeline<Config::kResidentStages + Config::kKOrQStages +
                                               Config::kVOrDoStages>::kBytes <=
                kStepInfosAt + kWarpgroupBookkeepingBytes);
};

}  // namespace structjit::kernels
