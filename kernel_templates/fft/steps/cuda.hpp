#pragma once

#include "fft/steps/steps.hpp"
#include "kit/cuda/entry.hpp"

namespace structjit::kernels {

/// Its team is a block.
template <class Config>
struct Steps {
  using Arguments = StepArguments;
  static constexpr int kThreads = StepArguments::kThreads;
  static constexpr int kSize = kThreads;
  /// Otherwise the most unrolled step would set the registers of all.
  static constexpr int kOccupancy = 4;

  static int member() { return threadIdx.x; }
  static double square_root(double value) { return sqrt(value); }

  static double sum(double term) {
    __shared__ double of_warps[kThreads / 32];
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2)
      term += __shfl_xor_sync(~0U, term, distance);
    __syncthreads();
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = term;
    __syncthreads();
    double total = 0;
    for (const double part : of_warps) total += part;
    return total;
  }

  static void run(const Arguments& step) {
    run_step<typename Config::Real, Steps>(step, blockIdx.x);
  }
};

}  // namespace structjit::kernels
