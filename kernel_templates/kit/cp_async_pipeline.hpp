#pragma once

#include "kit/ptx/memory.hpp"

namespace structjit::kernels {

/// A multistage pipeline in which all of a block's threads both copy and compute. `load(stage)`
/// starts the cp.async of the next of `count` items. `sync()` is the block's barrier.
template <int kStages, class Load, class Sync>
class CpAsyncPipeline {
 public:
  CpAsyncPipeline(i64 count, const Load& load, const Sync& sync)
      : left_(count), load_(load), sync_(sync) {
#pragma unroll 1
    for (int i = 0; i < kStages - 1; ++i) fill();
  }

  /// Returns the stage of the next item, and refills that of the one before.
  int acquire() {
    if constexpr (kStages == 1) {
      __syncthreads();
      fill();
    }
    cp_async_wait<largest(kStages - 2, 0)>();
    sync_();
    if constexpr (kStages > 1) fill();
    return stage_;
  }

 private:
  void fill() {
    if (left_-- > 0) load_(stage_);
    cp_async_commit();
    stage_ = stage_ + 1 == kStages ? 0 : stage_ + 1;
  }

  i64 left_;
  int stage_ = 0;
  Load load_;
  Sync sync_;
};

template <int kStages, class Load, class Sync>
auto start_pipeline(i64 count, const Load& load, const Sync& sync) {
  return CpAsyncPipeline<kStages, Load, Sync>(count, load, sync);
}

}  // namespace structjit::kernels
