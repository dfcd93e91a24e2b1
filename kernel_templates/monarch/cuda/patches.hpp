#pragma once

#include "kit/cuda/entry.hpp"
#include "kit/ptx/warp.hpp"
#include "monarch/cuda/arguments.hpp"

namespace structjit::kernels {

/// A block makes one patch, and a thread one word of it. A patch is four A fragments: two steps of
/// K for its upper half, and then two for its lower half.
template <class Config>
struct Patches {
  using Arguments = PatchArguments;
  static constexpr int kThreads = Arguments::kThreads;

  static void run(const Arguments& arguments) {
    u32 patch = blockIdx.x;
    const Arguments::Factor* factor = arguments.factors;
    for (; patch >= factor->patches; ++factor) patch -= factor->patches;
    const Matrices& weights = factor->weights;
    const u32 across = patches_in(weights.columns);
    const u32 down = patches_in(weights.rows);

    const int word = threadIdx.x % 4;
    const int lane = threadIdx.x / 4 % kWarpThreads;
    const int fragment = threadIdx.x / 4 / kWarpThreads;
    const int row = patch / across % down * kPatch + fragment / 2 * 16 + word % 2 * 8 + lane / 4;
    const int column = patch % across * kPatch + fragment % 2 * 16 + word / 2 * 8 + lane % 4 * 2;
    const auto bits_at = [&](int c) -> u32 {
      if (row >= weights.rows || c >= weights.columns) return 0;
      return static_cast<const u16*>(weights.data)[weights.offset(patch / across / down, row, c)];
    };
    static_cast<u32*>(factor->packed)[u64{patch} * kThreads + threadIdx.x] =
        bits_at(column) | bits_at(column + 1) << 16;
  }
};

}  // namespace structjit::kernels
