#pragma once

#include "kit/ptx/mbarrier.hpp"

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

  void initialise(int consumer_arrivals) const {
    for (MbarrierPipeline pipeline = *this; pipeline.parity == 0; pipeline.advance()) {
      pipeline.full().initialise(1);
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

}  // namespace structjit::kernels
