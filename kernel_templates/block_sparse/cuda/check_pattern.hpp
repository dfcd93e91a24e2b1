#pragma once

#include "block_sparse/arguments.hpp"
#include "kit/cuda/entry.hpp"

namespace structjit::kernels {

/// Runs after a product. A block compares some links with the coordinates, and if one differs it
/// fills the whole result with NaN, which in every type has all its bits set.
template <class Config>
struct CheckPattern {
  using Arguments = PatternCheck;
  static constexpr int kThreads = PatternCheck::kThreads;

  static void run(const Arguments& arguments) {
    const i64 number = i64{blockIdx.x} * kThreads + threadIdx.x;
    bool differs = false;
    if (number < arguments.tiles) {
      const Link in_row = arguments.links[number];
      const Link in_column = arguments.links[arguments.tiles + number];
      differs = arguments.block_columns[in_row.slot] != in_row.column ||
                arguments.block_rows[in_column.slot] != in_column.column;
    }
    if (!__syncthreads_or(differs)) return;
    const Matrix& result = arguments.result;
    for (i64 i = threadIdx.x; i < result.rows * result.columns; i += kThreads) {
      const i64 offset =
          i / result.columns * result.row_stride + i % result.columns * result.column_stride;
      for (int half = 0; half < arguments.halves; ++half)
        static_cast<u16*>(result.data)[offset * arguments.halves + half] = 0xffff;
    }
  }
};

}  // namespace structjit::kernels
