#pragma once

#include "block_sparse/cpu/arguments.hpp"
#include "block_sparse/cpu/squares.hpp"
#include "kit/cpu/entry.hpp"

namespace structjit::kernels {

/// Copies a matrix into panels, whose width is a multiple of kLanes.
template <class Config>
class Pack {
  using Data = typename Config::Data;
  static constexpr int kLanes = Config::kLanes;

 public:
  using Arguments = PackArguments;

  // The arguments are copied so that the compiler knows that no store changes them.
  static void run(const Arguments arguments, i64 block) {
    const i64 across = (arguments.columns - 1) / Arguments::kBlockColumns + 1;
    const i64 first_row = block / across * Arguments::kBlockRows;
    const i64 end_row = smallest(first_row + Arguments::kBlockRows, arguments.rows);
    const i64 first_column = block % across * Arguments::kBlockColumns;
    const i64 end_column = smallest(first_column + Arguments::kBlockColumns, arguments.columns);
    const Matrix& from = arguments.from;
    const bool has_rows = from.column_stride == 1 && end_row <= from.rows;

    for (i64 column = first_column; column < end_column;) {
      const i64 in_panel = column % arguments.width;
      float* target =
          arguments.to.data + column / arguments.width * arguments.to.panel_stride + in_panel;
      const i64 run =
          smallest(arguments.width - in_panel, smallest(end_column, from.columns) - column) /
          kLanes * kLanes;
      if (has_rows && run > 0) {
        copy_rows(from, first_row, end_row, column, run, target, arguments.to.row_stride);
        column += run;
      } else {
        copy_squares(from, first_row, end_row, column, target, arguments.to.row_stride);
        column += kLanes;
      }
    }
  }

 private:
  static void copy_rows(const Matrix& from, i64 first_row, i64 end_row, i64 column, i64 columns,
                        float* target, i64 target_stride) {
#pragma nounroll
    for (i64 row = first_row; row < end_row; ++row) {
      const Data* source = address_in<Data>(from, row, column);
#pragma nounroll
      for (i64 i = 0; i < columns; i += kLanes) {
        // The runs are too short for the processor to foresee the next block's.
        __builtin_prefetch(source + i + Arguments::kBlockRows * from.row_stride, 0, 2);
        store_lanes<kLanes>(target + row * target_stride + i, load_lanes<kLanes>(source + i));
      }
    }
  }

  static void copy_squares(const Matrix& from, i64 first_row, i64 end_row, i64 column,
                           float* target, i64 target_stride) {
    for (i64 row = first_row; row < end_row; row += kLanes) {
      Vector<float, kLanes> lines[kLanes];
      load_square<Data, kLanes>(from, row, column, lines);
      for (int i = 0; i < kLanes && row + i < end_row; ++i)
        store_lanes<kLanes>(target + (row + i) * target_stride, lines[i]);
    }
  }
};

}  // namespace structjit::kernels
