#pragma once

#include "attention/tile.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/ptx/warp.hpp"

namespace structjit::kernels {

/// A sink's gradient is the sum of its weight times -delta over all the queries. A block takes one
/// head, and adds in a fixed order.
template <class Config>
struct SinkGradient {
  using Arguments = AttentionArguments;
  static constexpr int kThreads = kSinkThreads;
  static constexpr int kWarps = kThreads / kWarpThreads;

  static void run(const Arguments& arguments) {
    const int head = blockIdx.x;
    const float sink = arguments.sinks.data[head * arguments.sinks.stride];
    const int sharers = arguments.batch >= kWarps ? kWarpThreads : kThreads;
    double sum = 0;
    for (i64 batch = threadIdx.x / sharers; batch < arguments.batch; batch += kThreads / sharers) {
      const SequenceTokens queries(arguments.queries, batch);
#pragma unroll 4
      for (int token = threadIdx.x % sharers; token < queries.length; token += sharers) {
        const float* lse = queries.row<const float>(arguments.lse, head, token);
        const float remainder = Config::kHasRemainders ? lse[arguments.lse.stride] : 0;
        sum -= expf((sink - usable_lse(lse[0])) - remainder) *
               queries.row<const LseDelta>(arguments.lse_delta, head, token)->delta;
      }
    }

    __shared__ double sums[kWarps];
#pragma unroll
    for (int bit = 1; bit < kWarpThreads; bit *= 2) sum += shuffle_xor(sum, bit);
    if (lane_index() == 0) sums[threadIdx.x / kWarpThreads] = sum;
    __syncthreads();
    if (threadIdx.x != 0) return;
    for (int warp = 1; warp < kWarps; ++warp) sum += sums[warp];
    arguments.grad_sinks.data[head * arguments.grad_sinks.stride] = static_cast<float>(sum);
  }
};

}  // namespace structjit::kernels
