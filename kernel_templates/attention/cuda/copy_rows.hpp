#pragma once

#include "attention/tile.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/ptx/warp.hpp"

namespace structjit::kernels {

/// Moves tensors of any strides to or from scratch. A block takes `kCopyRows` tokens of one head.
template <class Config>
struct CopyRows {
  using Arguments = CopyRowsArguments;
  using Data = typename Config::Data;
  static constexpr int kThreads = kRowKernelThreads;
  static constexpr int kWarpRows = kCopyRows / (kThreads / kWarpThreads);
  static constexpr int kRounds = (Config::kHeadDim + kWarpThreads - 1) / kWarpThreads;

  static void run(const Arguments& arguments) {
    int which = 0;
#pragma unroll
    for (int next = 1; next < Arguments::kMost; ++next)
      which += blockIdx.x >= arguments.first_blocks[next];
    const RowCopy& copy = arguments.copies[which];
    for_each_place<Config>(copy.order, copy.axis, blockIdx.x - arguments.first_blocks[which],
                           [&](const TilePlace& place) { run_tile(copy, place); });
  }

 private:
  static void run_tile(const RowCopy& copy, const TilePlace& place) {
    const SequenceTokens sequence(copy.axis, place.batch);
    const int first = place.tile * kCopyRows + threadIdx.x / kWarpThreads * kWarpRows;

    Data values[kWarpRows][kRounds];
    const auto for_each_element = [&](HeadTensor tensor, const auto& visit) {
#pragma unroll
      for (int row = 0; row < kWarpRows; ++row) {
        Data* own = sequence.row<Data>(tensor, place.first_head, first + row);
#pragma unroll
        for (int round = 0; round < kRounds; ++round) {
          const int index = round * kWarpThreads + threadIdx.x % kWarpThreads;
          if (first + row < sequence.length && index < Config::kHeadDim)
            visit(values[row][round], own[index * tensor.stride]);
        }
      }
    };
    // All the loads come before the first store, so that they are in flight together.
    for_each_element(copy.from, [](Data& value, const Data& element) { value = element; });
    for_each_element(copy.to, [](const Data& value, Data& element) { element = value; });
  }
};

}  // namespace structjit::kernels
