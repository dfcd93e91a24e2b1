#pragma once

#include "kit/ptx/barrier.hpp"
#include "kit/ptx/wgmma.hpp"

namespace structjit::kernels {

/// The groups of a block start their products in turn. So the tensor cores work for one while the
/// others take exponentials, instead of all wanting the same unit at once.
template <int kGroups, int kFirstNumber>
class Turns {
 public:
  explicit Turns(int group)
      : own_{kFirstNumber + group}, next_{kFirstNumber + (group + 1) % kGroups} {
    if (group == kGroups - 1) pass();
  }

  void wait() const {
    if constexpr (kGroups > 1) own_.arrive_and_wait();
  }
  void pass() const {
    if constexpr (kGroups > 1) next_.arrive();
  }

 private:
  NumberedBarrier<2 * kGroupThreads> own_;
  NumberedBarrier<2 * kGroupThreads> next_;
};

}  // namespace structjit::kernels
