#pragma once

#include "block_sparse/arguments.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/cuda/pack.hpp"
#include "kit/ptx/warp.hpp"

namespace structjit::kernels {

/// The sampled product for a tile size of 1. A warp takes a group of entries in one row, and
/// kLanes of its lanes make each dot product.
template <class Config>
struct SampledEntries {
  using Arguments = SampledArguments;
  using Data = typename Config::Data;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kPack = 16 / sizeof(Data);

  static const Data* row_of(const Matrix& matrix, int row) {
    return static_cast<const Data*>(matrix.data) + row * matrix.row_stride;
  }

  static void run(const Arguments& arguments) {
    const u32 index = blockIdx.x * (kThreads / kWarpThreads) + threadIdx.x / kWarpThreads;
    if (index >= arguments.group_count) return;
    const Run group = arguments.groups[index];
    const int lane = threadIdx.x % kWarpThreads;
    const Link fetched = arguments.links[group.first + smallest(lane, group.count - 1)];
    const Data* left = row_of(arguments.left, group.row);
    const auto length = static_cast<int>(arguments.left.columns);

    for (int first = 0; first < group.count; first += kWarpThreads / kLanes) {
      const int entry = first + lane / kLanes;
      const Link link = shuffle_from(fetched, entry);
      const Data* right = row_of(arguments.right, link.column);
      float sum = 0;
#pragma unroll 4
      for (int column = lane % kLanes * kPack; column < length; column += kLanes * kPack) {
        Pack<Data, kPack> a;
        Pack<Data, kPack> b;
        a.load(left + column);
        b.load(right + column);
#pragma unroll
        for (int i = 0; i < kPack; ++i) sum = fmaf(widen(a.get(i)), widen(b.get(i)), sum);
      }
#pragma unroll
      for (int distance = 1; distance < kLanes; distance *= 2) sum += shuffle_xor(sum, distance);
      if (lane % kLanes == 0 && entry < group.count) {
        static_cast<Data*>(arguments.values)[link.slot] = narrow<Data>(sum);
      }
    }
  }
};

}  // namespace structjit::kernels
