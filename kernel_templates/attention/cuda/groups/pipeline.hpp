#pragma once

#include "attention/cuda/groups/arguments.hpp"
#include "attention/walk.hpp"
#include "kit/gemm/warpgroup_mma.hpp"
#include "kit/pipeline/mbarrier_pipeline.hpp"
#include "kit/ptx/barrier.hpp"

namespace structjit::kernels {

/// All that passes through shared memory from the warp that feeds a block to the groups that
/// multiply. It is three rings: one of tiles, and one for each of the two tensors that they meet.
/// Each party has its own copy of this, with its places in the rings.
template <class Config>
struct Pipeline {
  using Data = typename Config::Data;
  static constexpr int kRows = Config::kWarpgroups * kWgmmaM;
  static constexpr int kStep = Config::kStep;
  static constexpr int kDim = Config::kPaddedDim;
  static constexpr int kOwnedTensors = Config::kGradOwn ? 2 : 1;
  static constexpr int kConsumerWarps = Config::kWarpgroups * kWarpgroupThreads / kWarpThreads;
  static_assert(Config::kBlock == 0 || Config::kBlock % kRows == 0);

  template <int kTokens>
  using Tokens = SmemTile<Data, kTokens, kDim, kDim % 64 == 0 ? 64 : 32>;
  using Owned = Tokens<kRows>;
  using Met = Tokens<kStep>;
  using Steps = Walk<kStep, Config::kBlock>;
  /// The gradients of the scores, which a tile of keys turns into those of the queries.
  using Exchange = SmemTile<Data, kRows, kStep>;

  /// The first of each kind of NamedBarrier. All but the first kind have one for each group.
  enum BarrierNumber { kExchanged = 1, kTurn = 2, kPosted = 6, kCollected = 10 };

  /// A tile has one step at least, so 0 says that there are no more.
  struct TileNote {
    Tile tile;
    int split;
    int steps;
  };

  /// It comes with the first tensor of a step.
  struct alignas(16) StepNote {
    typename Steps::Step step;
    int masked;
    int query_head;
  };

  /// What a tile of keys needs of the queries in a step.
  struct Terms {
    float lse[kStep];
    float delta[kStep];
  };

  /// Where a share of the queries' gradient goes.
  struct alignas(16) ShareLabel {
    u32 tile;
    int query_head;
    int first;
  };

  MbarrierPipeline<Config::kOwnedStages> tiles{dynamic_shared() + kBarriersAt};
  MbarrierPipeline<Config::kFirstStages> first{tiles.barriers + tiles.kBytes};
  MbarrierPipeline<Config::kSecondStages> second{first.barriers + first.kBytes};

  void initialise() const {
    tiles.initialise(kConsumerWarps);
    first.initialise(kConsumerWarps);
    second.initialise(kConsumerWarps);
    fence_mbarrier_init();
  }

  Owned owned(int which) const {
    return {dynamic_shared() + (tiles.stage * kOwnedTensors + which) * Owned::kBytes};
  }
  Met first_met() const { return {dynamic_shared() + kFirstAt + first.stage * Met::kBytes}; }
  Met second_met() const { return {dynamic_shared() + kSecondAt + second.stage * Met::kBytes}; }
  static Exchange exchange(u32 parity) {
    return {dynamic_shared() + kExchangeAt + parity * Exchange::kBytes};
  }

  static u32 outboxes() { return dynamic_shared() + kOutboxesAt; }
  static ShareLabel& share_label(int group) {
    return shared_pointer<ShareLabel>(dynamic_shared() + kLabelsAt)[group];
  }

  Terms& terms() const { return shared_pointer<Terms>(dynamic_shared() + kTermsAt)[first.stage]; }
  StepNote& step_note() const {
    return shared_pointer<StepNote>(dynamic_shared() + kStepNotesAt)[first.stage];
  }

  /// `number` counts the block's tiles. A note is written before its tile's stage is free and read
  /// after that is released, so there are more notes than stages.
  static TileNote& tile_note(u32 number) {
    return shared_pointer<TileNote>(dynamic_shared() + kTileNotesAt)[number % kTileNotes];
  }

  /// Waits for a tile, and returns its steps as a value that is known to be the same in all lanes.
  int take_tile(u32 number) const {
    tiles.consumer_wait();
    return shuffle_from(tile_note(number).steps, 0);
  }

  /// A consumer's warp has finished with the ring's stage.
  template <class PipelineType>
  static void release(PipelineType& pipeline) {
    __syncwarp();
    pipeline.empty().arrive_if(lane_index() == 0);
    pipeline.advance();
  }

 private:
  static constexpr int kTileNotes = 8;
  static constexpr int kFirstAt = Config::kOwnedStages * kOwnedTensors * Owned::kBytes;
  static constexpr int kSecondAt = kFirstAt + Config::kFirstStages * Met::kBytes;
  static constexpr int kExchangeAt = kSecondAt + Config::kSecondStages * Met::kBytes;
  static constexpr int kOutboxesAt =
      kExchangeAt + (Config::kSumsQueries ? 2 * Exchange::kBytes : 0);
  static constexpr int kTermsAt =
      kOutboxesAt + (Config::kSumsQueries ? kStep * kDim * sizeof(float) : 0);
  static constexpr int kStepNotesAt =
      kTermsAt + (Config::kOwnsKeys ? Config::kFirstStages * sizeof(Terms) : 0);
  static constexpr int kLabelsAt = kStepNotesAt + Config::kFirstStages * sizeof(StepNote);
  static constexpr int kTileNotesAt = kLabelsAt + Config::kWarpgroups * sizeof(ShareLabel);
  static constexpr int kBarriersAt = kTileNotesAt + kTileNotes * sizeof(TileNote);
  static_assert(kBarriersAt + MbarrierPipeline<Config::kOwnedStages + Config::kFirstStages +
                                               Config::kSecondStages>::kBytes <=
                kStepNotesAt + kGroupBookkeepingBytes);
};

}  // namespace structjit::kernels
