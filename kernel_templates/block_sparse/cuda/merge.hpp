#pragma once

#include "block_sparse/epilogue.hpp"
#include "common/cuda/entry.hpp"

namespace structjit::kernels {

/// A thread adds up the pieces of one element of a long block row, first to last.
template <class Config>
struct Merge {
  using Arguments = MergeArguments;
  using Data = typename Config::Data;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kTile = Config::kTile;

  static constexpr int kOccupancy = 2048 / kThreads;

  static void run(const Arguments& arguments) {
    const Matrix& c = arguments.c;
    const u32 line = blockIdx.x / arguments.slabs * (kThreads >> arguments.slab_bits) +
                     (threadIdx.x >> arguments.slab_bits);
    const u32 column = (blockIdx.x % arguments.slabs << arguments.slab_bits) +
                       threadIdx.x % (1 << arguments.slab_bits);
    if (line / kTile >= arguments.long_row_count) return;
    const Run run = arguments.long_rows[line / kTile];
    const i64 row = i64{run.row} * kTile + line % kTile;
    if (row >= c.rows || column >= c.columns) return;

    const i64 stride = arguments.partials.row_stride;
    const float* first = static_cast<const float*>(arguments.partials.data) +
                         (i64{run.first_piece} * kTile + line % kTile) * stride + column;
    const int pieces = (run.count - 1) / arguments.piece_length + 1;
    constexpr int kInFlight = 16;
    float sum = 0;
    for (int done = 0; done < pieces; done += kInFlight) {
      float terms[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        terms[i] = done + i < pieces ? first[(done + i) * stride * kTile] : 0;
      }
#pragma unroll
      for (const float term : terms) sum += term;
    }
    static_cast<Data*>(c.data)[row * c.row_stride + column * c.column_stride] =
        narrow<Data>(finish<Config>(sum, arguments.bias, row, column));
  }
};

}  // namespace structjit::kernels
