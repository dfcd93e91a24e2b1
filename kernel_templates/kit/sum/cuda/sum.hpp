#pragma once

#include "kit/cuda/entry.hpp"
#include "kit/sum/slice.hpp"

namespace structjit::kernels {

/// Sums over some axes in a fixed order. The threads that share a slice join in a tree.
template <class Config>
struct Sum {
  using Arguments = SumArguments;
  static constexpr int kThreads = kSumThreads;

  static void run(const Arguments& arguments) {
    using Total = Wide<typename Config::Result>;
    __shared__ Total totals[kThreads];

    const int thread = threadIdx.x;
    const int sharers = arguments.sharers;
    const int slices = kThreads / sharers;
    const bool adjacent = arguments.sharers_adjacent;
    const int sharer = adjacent ? thread % sharers : thread / slices;
    const SumSlice<typename Config::Result> slice(
        arguments, i64{blockIdx.x} * slices + (adjacent ? thread / sharers : thread % slices));

    totals[thread] = slice.exists() ? slice.add_terms(sharer, sharers) : Total(0);
    for (int half = sharers / 2; half > 0; half /= 2) {
      __syncthreads();
      if (sharer < half) {
        totals[thread] = totals[thread] + totals[thread + half * (adjacent ? 1 : slices)];
      }
    }
    if (sharer == 0 && slice.exists()) slice.write(totals[thread]);
  }
};

}  // namespace structjit::kernels
