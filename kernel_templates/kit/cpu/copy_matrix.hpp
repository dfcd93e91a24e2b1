#pragma once

#include "kit/arguments.hpp"
#include "kit/cpu/access.hpp"
#include "kit/cpu/entry.hpp"

namespace structjit::kernels {

/// Copies between two layouts of the same extents. Only bits are moved.
template <class Config>
class CopyMatrix {
  using Data = typename Config::Data;
  using Bits = Conditional<sizeof(Data) == 2, u16, Conditional<sizeof(Data) == 4, u32, u64>>;
  static constexpr int kSide = CopyArguments::block_side(sizeof(Data));
  static constexpr int kSquare = smallest<int>(Config::kVectorBytes / sizeof(Bits), 16);

 public:
  using Arguments = CopyArguments;

  static void run(const Arguments& copy, i64 block) {
    const i64 across = (copy.to.columns + kSide - 1) / kSide;
    const i64 down = (copy.to.rows + kSide - 1) / kSide;
    const auto part_of = [&](const Matrices& all) -> Matrix {
      const i64 top = block / across % down * kSide;
      const i64 left = block % across * kSide;
      return {static_cast<Data*>(all.data) + all.offset(block / across / down, top, left),
              smallest<i64>(all.rows - top, kSide), smallest<i64>(all.columns - left, kSide),
              all.row_stride, all.column_stride};
    };
    Matrix from = part_of(copy.from);
    Matrix to = part_of(copy.to);
    if (to.column_stride != 1) {
      from = from.transposed();
      to = to.transposed();
    }
    if (sizeof(Data) == sizeof(Bits) && to.column_stride == 1 && from.row_stride == 1 &&
        smallest(to.rows, to.columns) >= kSquare)
      return by_squares(from, to);
    for (int row = 0; row < to.rows; ++row) {
      for (int column = 0; column < to.columns; ++column)
        *at(to, row, column) = *at(from, row, column);
    }
  }

 private:
  static Data* at(const Matrix& matrix, int row, int column) {
    return static_cast<Data*>(matrix.data) + row * matrix.row_stride +
           column * matrix.column_stride;
  }

  /// The last square of each side overlaps the one before.
  static void by_squares(const Matrix from, const Matrix to) {
    for (int first_row = 0; first_row < to.rows; first_row += kSquare) {
      const int row = smallest<int>(first_row, to.rows - kSquare);
      for (int first_column = 0; first_column < to.columns; first_column += kSquare) {
        const int column = smallest<int>(first_column, to.columns - kSquare);
        Vector<Bits, kSquare> square[kSquare];
#pragma unroll
        for (int i = 0; i < kSquare; ++i)
          square[i] = load_bytes<Vector<Bits, kSquare>>(at(from, row, column + i));
        transpose<kSquare>(square);
#pragma unroll
        for (int i = 0; i < kSquare; ++i) store_bytes<false>(at(to, row + i, column), square[i]);
      }
    }
  }
};

}  // namespace structjit::kernels
