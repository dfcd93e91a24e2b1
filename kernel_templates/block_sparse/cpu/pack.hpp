#pragma once

#include "block_sparse/cpu/arguments.hpp"
#include "block_sparse/cpu/squares.hpp"
#include "common/cpu/entry.hpp"

namespace structjit::kernels {

/// Copies a matrix into panels, whose width is a multiple of kLanes.
template <class Config>
struct Pack {
  using Arguments = PackArguments;
  static constexpr int kLanes = Config::kLanes;

  // The arguments are copied so that the compiler knows that no store changes them.
  static void run(const Arguments arguments, i64 block) {
    const i64 across = (arguments.columns - 1) / Arguments::kBlockColumns + 1;
    const i64 first_row = block / across * Arguments::kBlockRows;
    const i64 end_row = smallest(first_row + Arguments::kBlockRows, arguments.rows);
    const i64 first_column = block % across * Arguments::kBlockColumns;
    const i64 end_column = smallest(first_column + Arguments::kBlockColumns, arguments.columns);
    const Panels& to = arguments.to;

    for (i64 column = first_column; column < end_column; column += kLanes) {
      float* target =
          to.data + column / arguments.width * to.panel_stride + column % arguments.width;
      for (i64 row = first_row; row < end_row; row += kLanes) {
        Vector<float, kLanes> lines[kLanes];
        load_square<typename Config::Data, kLanes>(arguments.from, row, column, lines);
        for (int i = 0; i < kLanes && row + i < end_row; ++i) {
          store_lanes<kLanes>(target + (row + i) * to.row_stride, lines[i]);
        }
      }
    }
  }
};

}  // namespace structjit::kernels
