#pragma once

#include "attention/tile.hpp"
#include "common/cuda/entry.hpp"
#include "common/cuda/warp.hpp"

namespace structjit::kernels {

/// Moves a tensor of any strides to or from scratch. A block takes `kCopyRows` tokens of one head.
template <class Config>
struct CopyRows {
  using Arguments = CopyRowsArguments;
  using Data = typename Config::Data;
  static constexpr int kThreads = kRowKernelThreads;
  static constexpr int kWarps = kThreads / kWarpThreads;
  static constexpr int kEach = kCopyRows / kWarps;

  static void run(const Arguments& arguments) {
    const TilePlace place(arguments.order, blockIdx.x);
    const SequenceTokens sequence(arguments.axis, place.batch);
    const int first = place.tile * kCopyRows + threadIdx.x / kWarpThreads * kEach;
    const auto element = [&](const HeadTensor& tensor, int row, int index) {
      return sequence.row<Data>(tensor, place.first_head, first + row) + index * tensor.stride;
    };
    for (int index = threadIdx.x % kWarpThreads; index < arguments.head_dim;
         index += kWarpThreads) {
      // All the loads come before the first store, so that they are in flight together.
      Data values[kEach];
#pragma unroll
      for (int row = 0; row < kEach; ++row) {
        if (first + row < sequence.length) values[row] = *element(arguments.from, row, index);
      }
#pragma unroll
      for (int row = 0; row < kEach; ++row) {
        if (first + row < sequence.length) *element(arguments.to, row, index) = values[row];
      }
    }
  }
};

}  // namespace structjit::kernels
