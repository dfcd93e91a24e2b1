#pragma once

#include "common/arguments.hpp"
#include "common/cuda/entry.hpp"
#include "common/numbers.hpp"

namespace structjit::kernels {

/// A block moves one square through shared memory, so that it can read and write along whichever
/// axis has the shorter stride.
template <class Config>
struct CopyMatrix {
  using Arguments = CopyArguments;
  using Data = typename Config::Data;
  static constexpr int kThreads = Arguments::kThreads;
  static constexpr int kSide = Arguments::kBlockSide;

  template <class Visit>
  static void for_each_element(const Matrix& matrix, i64 top, i64 left, const Visit& visit) {
    const bool along_rows = llabs(matrix.column_stride) <= llabs(matrix.row_stride);
#pragma unroll
    for (int first = 0; first < kSide; first += kThreads / kSide) {
      const int fast = threadIdx.x % kSide;
      const int slow = first + threadIdx.x / kSide;
      const int row = along_rows ? slow : fast;
      const int column = along_rows ? fast : slow;
      const bool inside = top + row < matrix.rows && left + column < matrix.columns;
      const i64 offset = (top + row) * matrix.row_stride + (left + column) * matrix.column_stride;
      visit(row, column, inside, static_cast<Data*>(matrix.data) + offset);
    }
  }

  static void run(const Arguments& arguments) {
    __shared__ Data square[kSide][kSide + 1];
    const auto across = static_cast<u32>((arguments.to.columns + kSide - 1) / kSide);
    const i64 top = i64{blockIdx.x / across} * kSide;
    const i64 left = i64{blockIdx.x % across} * kSide;
    for_each_element(arguments.from, top, left, [&](int row, int column, bool inside, Data* from) {
      square[row][column] = inside ? *from : Data{};
    });
    __syncthreads();
    for_each_element(arguments.to, top, left, [&](int row, int column, bool inside, Data* to) {
      if (inside) *to = square[row][column];
    });
  }
};

}  // namespace structjit::kernels
