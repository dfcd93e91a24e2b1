#pragma once

#include "kit/arguments.hpp"
#include "kit/cpu/access.hpp"

// Moves pieces of a matrix of any strides to and from vectors of floats. What lies past the
// matrix's edges is read as zero, and is not written.
namespace structjit::kernels {

template <class T>
T* address_in(const Matrix& matrix, i64 row, i64 column) {
  return static_cast<T*>(matrix.data) + row * matrix.row_stride + column * matrix.column_stride;
}

template <class T, int N>
Vector<float, N> load_from_row(const Matrix& matrix, i64 row, i64 column) {
  if (row >= matrix.rows || column >= matrix.columns) return 0.0F;
  const T* source = address_in<T>(matrix, row, column);
  const i64 count = matrix.columns - column;
  if (N == 1 || (matrix.column_stride == 1 && count >= N)) return load_lanes<N>(source);
  T staged[N];
  stage(staged, 1, N, source, matrix.column_stride, count, T{});
  return load_lanes<N>(staged);
}

template <class T, int N>
void store_in_row(const Matrix& matrix, i64 row, i64 column, Vector<float, N> value) {
  if (row >= matrix.rows || column >= matrix.columns) return;
  T* target = address_in<T>(matrix, row, column);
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

/// It changes `lines`.
template <class T, int N>
void store_square_by_columns(const Matrix& matrix, i64 row, i64 column, Vector<float, N>* lines) {
  transpose<N>(lines);
#pragma nounroll
  for (int i = 0; i < N; ++i) store_in_row<T, N>(matrix.transposed(), column + i, row, lines[i]);
}

}  // namespace structjit::kernels
