#pragma once

#include "block_sparse/epilogue.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/cuda/pack.hpp"

namespace structjit::kernels {

/// A thread adds up the pieces of kWidth adjacent elements of a long block row, first to last.
template <class Config>
struct Merge {
  using Arguments = ArgumentsOf<Config, MergeArguments>;
  using Data = typename Config::Data;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kOccupancy = 1024 / kThreads;
  static constexpr int kTile = Config::kTile;
  static constexpr int kWidth = Config::kWidth;
  static constexpr int kInFlight = 16;

  static void run(const Arguments& arguments) {
    const Matrix& c = arguments.c;
    const int bits = arguments.slab_bits;
    const u32 line = blockIdx.x / arguments.slabs * (kThreads >> bits) + (threadIdx.x >> bits);
    const u32 column =
        ((blockIdx.x % arguments.slabs << bits) + threadIdx.x % (1 << bits)) * kWidth;
    if (line / kTile >= arguments.long_row_count) return;
    const Run run = arguments.long_rows[line / kTile];
    const i64 row = i64{run.row} * kTile + line % kTile;
    if (row >= c.rows || column >= c.columns) return;

    const i64 stride = arguments.partials.row_stride;
    const float* next = static_cast<const float*>(arguments.partials.data) +
                        (i64{run.first_piece} * kTile + line % kTile) * stride + column;
    float sums[kWidth] = {};
#pragma unroll 1
    for (int left = (run.count - 1) / arguments.piece_length + 1; left > 0; left -= kInFlight) {
      Pack<float, kWidth> terms[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i, next += stride * kTile) {
        if (i < left) terms[i].load(next);
      }
#pragma unroll
      for (int i = 0; i < kInFlight * kWidth; ++i)
        sums[i % kWidth] += terms[i / kWidth].get(i % kWidth);
    }
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (column + i >= c.columns) break;
      const float value = finish<Config>(sums[i], arguments.bias, row, column + i);
      static_cast<Data*>(c.data)[row * c.row_stride + (column + i) * c.column_stride] =
          narrow<Data>(apply_epilogue<Config>(arguments, value, row, column + i));
    }
  }
};

}  // namespace structjit::kernels
