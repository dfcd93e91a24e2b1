#pragma once

#include "kit/ptx/barrier.hpp"
#include "kit/ptx/warp.hpp"
#include "kit/ptx/wgmma.hpp"

// How the warps of a warp-specialised kernel take turns.
namespace structjit::kernels {

/// An mbarrier pipeline, like CUTLASS's PipelineTmaAsync: a ring of stages, each with a full and an
/// empty barrier. The producer and each consumer hold their own copy, which is also their pipeline
/// state.
template <int kStages>
struct MbarrierPipeline {
  static constexpr int kBytes = 2 * kStages * Mbarrier::kBytes;

  u32 barriers;
  u32 stage = 0;
  u32 parity = 0;

  Mbarrier full() const { return {barriers + stage * Mbarrier::kBytes}; }
  Mbarrier empty() const { return {barriers + (kStages + stage) * Mbarrier::kBytes}; }

  void initialise(int consumer_arrivals, int producer_arrivals = 1) const {
    for (MbarrierPipeline pipeline = *this; pipeline.parity == 0; pipeline.advance()) {
      pipeline.full().initialise(producer_arrivals);
      pipeline.empty().initialise(consumer_arrivals);
    }
  }

  void consumer_wait() const { full().wait(parity); }
  void producer_acquire() const { empty().wait(parity ^ 1); }

  void advance() {
    if (++stage < kStages) return;
    stage = 0;
    parity ^= 1;
  }
};

/// A consumer warp arrives at a stage's empty barrier, in every block that multicasts to the stage.
template <int kCluster>
void release_stage(Mbarrier empty) {
  if constexpr (kCluster == 1) {
    empty.arrive_if(lane_index() == 0);
  } else if (lane_index() < kCluster) {
    empty.arrive_remote(lane_index());
  }
}

/// FlashAttention-3's ping-pong schedule: the warpgroups of a block issue their wgmmas in turn, so
/// the tensor cores work for one while the others do their softmax. Each takes one named barrier,
/// from `kFirstNumber` on.
template <int kWarpgroups, int kFirstNumber>
class PingPongBarrier {
 public:
  explicit PingPongBarrier(int warpgroup)
      : own_{kFirstNumber + warpgroup}, next_{kFirstNumber + (warpgroup + 1) % kWarpgroups} {
    if (warpgroup == kWarpgroups - 1) pass();
  }

  void wait() const {
    if constexpr (kWarpgroups > 1) own_.arrive_and_wait();
  }
  void pass() const {
    if constexpr (kWarpgroups > 1) next_.arrive();
  }

 private:
  NamedBarrier<2 * kWarpgroupThreads> own_;
  NamedBarrier<2 * kWarpgroupThreads> next_;
};

}  // namespace structjit::kernels
