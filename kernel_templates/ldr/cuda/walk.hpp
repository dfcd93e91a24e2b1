#pragma once

#include "kit/cuda/entry.hpp"
#include "ldr/cuda/arguments.hpp"

namespace structjit::kernels::ldr {

/// A block keeps a window on the vector, with one element in each thread: its own elements, and
/// kMostSteps more on either side, which wrap round. Each step spoils one more element at both
/// ends, so blocks never wait for each other.
template <class Config>
class Walk {
 public:
  using Arguments = WalkArguments;
  static constexpr int kThreads = WalkGrid::kThreads;

  static void run(const Arguments& walk) {
    constexpr int kMargin = Arguments::kMostSteps;
    const auto size = static_cast<u32>(walk.size);
    const auto blocks_in_line = static_cast<u32>(WalkGrid{walk}.blocks_in_line());
    const u32 vector = blockIdx.x / blocks_in_line;
    const u32 first = blockIdx.x % blocks_in_line * WalkGrid::kBlockElements;
    const u32 i = (first + threadIdx.x + kMargin * (size - 1)) % size;
    const bool is_kept = threadIdx.x - kMargin < min(size - first, WalkGrid::kBlockElements);
    const auto column_of = [&](const StridedTensor& table) {
      return static_cast<Real*>(table.data) + vector * table.strides[1] + i;
    };

    const auto* bands = static_cast<const Real*>(walk.bands);
    const Real below = bands[walk.transposed ? 2 * size + (i == 0 ? size : i) - 1 : i];
    const Real middle = bands[size + i];
    const Real above = bands[walk.transposed ? (i + 1 == size ? 0 : i + 1) : 2 * size + i];
    const u32 left = max(threadIdx.x, 1U) - 1;
    const u32 right = min(threadIdx.x + 1, kThreads - 1U);
    Real* state = column_of(walk.states);
    Real value = *state;

    // A step is far shorter than a load, so the sources are read a stretch of steps ahead.
    Real ahead[kStretch] = {};
    const auto read_sources = [&](int done) {
      if (walk.sources.data == nullptr) return;
      const Real* sources = column_of(walk.sources);
#pragma unroll
      for (int k = 0; k < kStretch; ++k)
        ahead[k] = sources[min(done + k + 1, walk.steps) * walk.sources.strides[0]];
    };
    read_sources(0);
    __shared__ Real windows[2][kThreads];
#pragma unroll 1
    for (int done = 0; done < walk.steps; done += kStretch) {
      Real terms[kStretch];
#pragma unroll
      for (int k = 0; k < kStretch; ++k) terms[k] = ahead[k];
      read_sources(done + kStretch);
#pragma unroll
      for (int k = 0; k < kStretch; ++k) {
        Real* window = windows[k % 2];
        window[threadIdx.x] = value;
        __syncthreads();
        value = fma(below, window[left], fma(above, window[right], fma(middle, value, terms[k])));
        state += walk.states.strides[0];
        if (is_kept && done + k < walk.steps) *state = value;
      }
    }
  }

 private:
  using Real = typename Config::Value;
  static constexpr int kStretch = 16;
};

}  // namespace structjit::kernels::ldr
