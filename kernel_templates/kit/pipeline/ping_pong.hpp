#pragma once

#include "kit/ptx/barrier.hpp"
#include "kit/ptx/wgmma.hpp"

namespace structjit::kernels {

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
