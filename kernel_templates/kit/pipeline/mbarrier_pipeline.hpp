#pragma once

#include "kit/ptx/mbarrier.hpp"

namespace structjit::kernels {

/// One party's place in a ring of stages that a producer fills and consumers empty, in order.
template <int kStages>
struct Ring {
  static constexpr int kBytes = 2 * kStages * Barrier::kBytes;

  u32 barriers;
  u32 stage = 0;
  u32 parity = 0;

  Barrier filled() const { return {barriers + stage * Barrier::kBytes}; }
  Barrier emptied() const { return {barriers + (kStages + stage) * Barrier::kBytes}; }

  void initialise(int consumer_arrivals) const {
    for (Ring ring = *this; ring.parity == 0; ring.advance()) {
      ring.filled().initialise(1);
      ring.emptied().initialise(consumer_arrivals);
    }
  }

  void wait_until_filled() const { filled().wait(parity); }
  void wait_until_emptied() const { emptied().wait(parity ^ 1); }

  void advance() {
    if (++stage < kStages) return;
    stage = 0;
    parity ^= 1;
  }
};

}  // namespace structjit::kernels
