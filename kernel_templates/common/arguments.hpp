#pragma once

#include "common/basics.hpp"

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

/// The driver's description of a tensor, for TMA. See Launcher::describe.
struct alignas(64) TensorMap {
  u64 words[16];
};

/// Elements of `to` that lie outside `from` become zero.
struct CopyArguments {
  static constexpr int kBlockSide = 32;
  static constexpr int kThreads = 256;

  Matrix from;
  Matrix to;
};

}  // namespace structjit::kernels
