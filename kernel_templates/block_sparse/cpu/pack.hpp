#pragma once

#include "block_sparse/cpu/arguments.hpp"
#include "kit/cpu/entry.hpp"
#include "kit/cpu/matrix_access.hpp"
#include "kit/simd/bfloat_pairs.hpp"

namespace structjit::kernels {

// Moves pieces of a matrix of any strides to and from vectors of floats. What lies past the
// matrix's edges is read as zero, and is not written.

template <class T, int N>
Vector<float, N> load_from_row(const Matrix& matrix, i64 row, i64 column) {
  if (row >= matrix.rows || column >= matrix.columns) return 0.0F;
  const T* source = element_at<T>(matrix, row, column);
  const i64 count = matrix.columns - column;
  if (N == 1 || (matrix.column_stride == 1 && count >= N)) return load_lanes<N>(source);
  T staged[N];
  stage(staged, 1, N, source, matrix.column_stride, count, T{});
  return load_lanes<N>(staged);
}

template <class T, int N>
void store_in_row(const Matrix& matrix, i64 row, i64 column, Vector<float, N> value) {
  if (row >= matrix.rows || column >= matrix.columns) return;
  T* target = element_at<T>(matrix, row, column);
  const i64 count = smallest<i64>(matrix.columns - column, N);
  if (N == 1 || (matrix.column_stride == 1 && count == N)) return store_lanes<N>(target, value);
  T staged[N];
  store_lanes<N>(staged, value);
  unstage(staged, 1, target, matrix.column_stride, count);
}

/// If so, squares of it are best moved by columns, and transposed in registers.
inline bool has_contiguous_columns(const Matrix& matrix) {
  return matrix.row_stride == 1 && matrix.column_stride != 1;
}

template <class T, int N>
void load_square(const Matrix& matrix, i64 row, i64 column, Vector<float, N>* lines) {
  const bool by_columns = has_contiguous_columns(matrix);
  const Matrix source = by_columns ? matrix.transposed() : matrix;
#pragma nounroll
  for (int i = 0; i < N; ++i) {
    lines[i] =
        load_from_row<T, N>(source, (by_columns ? column : row) + i, by_columns ? row : column);
  }
  if (by_columns) transpose<N>(lines);
}

/// The same for 2 N rows from `2 * row` on, each two of which make one line.
template <int N>
void load_square_of_pairs(const Matrix& matrix, i64 row, i64 column, Vector<float, N>* lines) {
  if (!has_contiguous_columns(matrix)) {
#pragma nounroll
    for (int i = 0; i < N; ++i) {
      lines[i] = pair_up(load_from_row<BFloat, N>(matrix, 2 * (row + i), column),
                         load_from_row<BFloat, N>(matrix, 2 * (row + i) + 1, column));
    }
    return;
  }
#pragma nounroll
  for (int i = 0; i < N; ++i) {
    const bool is_within = 2 * row < matrix.rows && column + i < matrix.columns;
    lines[i] = is_within ? load_pairs<N>(element_at<BFloat>(matrix, 2 * row, column + i), 1,
                                         matrix.rows - 2 * row)
                         : 0.0F;
  }
  transpose<N>(lines);
}

/// It changes `lines`.
template <class T, int N>
void store_square_by_columns(const Matrix& matrix, i64 row, i64 column, Vector<float, N>* lines) {
  transpose<N>(lines);
#pragma nounroll
  for (int i = 0; i < N; ++i) store_in_row<T, N>(matrix.transposed(), column + i, row, lines[i]);
}

/// Copies a matrix into panels, whose width is a multiple of kLanes. With kPairs, each of
/// their rows holds two of the matrix's.
template <class Config>
class Pack {
  using Data = typename Config::Data;
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kTerms = Config::kPairs ? 2 : 1;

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
    const bool has_rows = from.column_stride == 1 && kTerms * end_row <= from.rows;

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
      const Data* source = element_at<Data>(from, kTerms * row, column);
#pragma nounroll
      for (i64 i = 0; i < columns; i += kLanes) {
        // The runs are too short for the processor to foresee the next block's.
        for (int term = 0; term < kTerms; ++term)
          __builtin_prefetch(source + i + (kTerms * Arguments::kBlockRows + term) * from.row_stride,
                             0, 2);
        auto line = load_lanes<kLanes>(source + i);
        if (Config::kPairs) line = pair_up(line, load_lanes<kLanes>(source + from.row_stride + i));
        store_lanes<kLanes>(target + row * target_stride + i, line);
      }
    }
  }

  static void copy_squares(const Matrix& from, i64 first_row, i64 end_row, i64 column,
                           float* target, i64 target_stride) {
    for (i64 row = first_row; row < end_row; row += kLanes) {
      Vector<float, kLanes> lines[kLanes];
      Config::kPairs ? load_square_of_pairs<kLanes>(from, row, column, lines)
                     : load_square<Data, kLanes>(from, row, column, lines);
      for (int i = 0; i < kLanes && row + i < end_row; ++i)
        store_lanes<kLanes>(target + (row + i) * target_stride, lines[i]);
    }
  }
};

}  // namespace structjit::kernels
