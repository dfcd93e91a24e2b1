#pragma once

#include "attention/block_lists.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/ptx/warp.hpp"

namespace structjit::kernels {

/// A block of the grid takes one row of `keep`.
template <class Config>
struct MarkBlocks {
  using Arguments = BlockListArguments;
  static constexpr int kThreads = kWarpThreads;

  static void run(const Arguments& arguments) {
    mark_given_blocks(arguments, blockIdx.x, threadIdx.x, kThreads);
  }
};

/// A block of the grid takes one line.
template <class Config>
struct ListBlocks {
  using Arguments = BlockListArguments;
  static constexpr int kThreads = kWarpThreads;

  static void run(const Arguments& arguments) {
    const KeepLine line(arguments, blockIdx.x);
    const int lane = threadIdx.x;
    int count = 0;
    for (int first = 0; first < line.size(); first += kThreads) {
      const int block = first + lane;
      const bool kept = block < line.size() && line.keeps(block);
      const u32 votes = __ballot_sync(kWholeWarp, kept);
      if (kept) line.set_entry(count + __popc(votes & ((1U << lane) - 1)), block);
      count += __popc(votes);
    }
    if (lane == 0) line.set_count(count);
    for (int unused = count + lane; unused < line.size(); unused += kThreads) {
      line.set_entry(unused, 0);
    }
  }
};

}  // namespace structjit::kernels
