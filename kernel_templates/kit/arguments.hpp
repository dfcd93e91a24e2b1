#pragma once

#include "kit/basics.hpp"

// What the arguments of several families' kernels are made of. The host shares this file.
namespace structjit::kernels {

struct Matrix {
  void* data;
  i64 rows;
  i64 columns;
  i64 row_stride;
  i64 column_stride;

  [[nodiscard]] constexpr Matrix transposed() const {
    return {data, columns, rows, column_stride, row_stride};
  }
};

/// `count` matrices of one shape, `stride` apart.
struct Matrices : Matrix {
  i64 count;
  i64 stride;

  Matrices() = default;
  constexpr Matrices(const Matrix& first, i64 number = 1, i64 distance = 0)
      : Matrix(first), count(number), stride(distance) {}

  [[nodiscard]] constexpr Matrices each_transposed() const { return {transposed(), count, stride}; }

  [[nodiscard]] constexpr i64 offset(i64 matrix, i64 row, i64 column) const {
    return matrix * stride + row * row_stride + column * column_stride;
  }
};

/// The driver's description of a tensor, for TMA. See Launcher::describe.
struct alignas(64) TensorMap {
  u64 words[16];
};

/// For the GEMMs of kit/gemm. `left` and `right` are A and B in global memory, transposed if need
/// be so that their rows are contiguous and vector-aligned.
template <class Product>
struct TiledArguments {
  TensorMap left_map;
  TensorMap right_map;
  Matrices left;
  Matrices right;
  Product product;
  int jobs;
};

/// Elements of `to` that lie outside `from` become zero.
struct CopyArguments {
  static constexpr int kThreads = 256;

  static constexpr int block_side(int element_bytes) { return element_bytes <= 4 ? 64 : 32; }

  Matrices from;
  Matrices to;
};

/// A unit is an element, or a part of one. The first axis runs fastest, and steps are in bytes.
struct StridedCopyArguments {
  static constexpr int kThreads = 256;
  static constexpr int kCpuBlockUnits = 4096;
  static constexpr int kMostAxes = 9;

  const void* from;
  void* to;
  int unit_bytes;
  int axes;
  i64 units;
  i64 extents[kMostAxes];
  i64 from_steps[kMostAxes];
  i64 to_steps[kMostAxes];
};

}  // namespace structjit::kernels
