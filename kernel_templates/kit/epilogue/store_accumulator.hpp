#pragma once

#include "kit/arguments.hpp"
#include "kit/ptx/memory.hpp"
#include "kit/tile/fragment.hpp"

// The last step of an epilogue: accumulator fragments go straight to global memory, 16 bytes to a
// lane for 16-bit types.
namespace structjit::kernels {

/// Of four adjacent lanes, the i-th gets the i-th word of each.
inline uint4 transpose_in_quad(u32 (&words)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit *= 2) {
    const bool upper = (threadIdx.x & bit) != 0;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if ((low & bit) != 0) continue;
      const u32 got = __shfl_xor_sync(kWholeWarp, upper ? words[low] : words[low + bit], bit);
      words[low] = upper ? got : words[low];
      words[low + bit] = upper ? words[low + bit] : got;
    }
  }
  return {words[0], words[1], words[2], words[3]};
}

/// The element at (`row`, `column`) of a matrix with vector-aligned rows or, if `kColumnMajor`,
/// columns.
template <class T, bool kColumnMajor>
T* element_of(const Matrix& matrix, int row, int column) {
  return static_cast<T*>(matrix.data) +
         (kColumnMajor ? column * matrix.column_stride + row : row * matrix.row_stride + column);
}

inline bool is_inside(const Matrix& matrix, int row, int column) {
  return row < static_cast<int>(matrix.rows) && column < static_cast<int>(matrix.columns);
}

/// Writes the part of `kCount` rounded fragments that lies inside such a matrix, whose elements are
/// T. They lie side by side from (`row`, `column`) on.
template <class T, bool kColumnMajor, int kCount>
void store_rounded(const OperandFragment* fragments, const Matrix& matrix, int row, int column) {
  // Four blocks of 8 by 8 make 16 bytes for each lane. Side by side they give the longest rows.
  constexpr bool kSideBySide = !kColumnMajor && kCount % 2 == 0;
  const int line = lane_index() / 4;
  const int own = lane_index() % 4;
#pragma unroll
  for (int round = 0; round < kCount; ++round) {
    u32 words[4];
#pragma unroll
    for (int block = 0; block < 4; ++block) {
      const int i = kSideBySide ? round / 2 * 8 + round % 2 + block * 2 : round * 4 + block;
      words[block] = fragments[i / 4].words[i % 4];
      if constexpr (kColumnMajor) words[block] = movmatrix_trans(words[block]);
    }
    const int down = (kSideBySide ? round % 2 : own % 2) * 8;
    const int across = kSideBySide ? round / 2 * 32 + own * 8 : round * 16 + own / 2 * 8;
    const int r = row + (down + (kColumnMajor ? 0 : line));
    const int c = column + (across + (kColumnMajor ? line : 0));
    const uint4 vector = transpose_in_quad(words);
    store_if(is_inside(matrix, r, c), element_of<T, kColumnMajor>(matrix, r, c), vector);
  }
}

/// The same for an accumulator fragment, where T may be float too.
template <class T, bool kColumnMajor, int kColumns>
void store_accumulator(const AccFragment<kColumns>& acc, const Matrix& matrix, int row,
                       int column) {
  if constexpr (kIs16Bit<T>) {
    OperandFragment fragments[kColumns / 16];
#pragma unroll
    for (int i = 0; i < kColumns / 16; ++i) fragments[i] = to_a_fragment<T>(acc, 16 * i);
    store_rounded<T, kColumnMajor, kColumns / 16>(fragments, matrix, row, column);
  } else {
#pragma unroll
    for (int i = 0; i < acc.kCount; i += kColumnMajor ? 1 : 2) {
      const int r = row + acc.row_of(i);
      const int c = column + acc.column_of(i);
      T* to = element_of<T, kColumnMajor>(matrix, r, c);
      if (!is_inside(matrix, r, c)) continue;
      if constexpr (kColumnMajor) {
        __stwb(to, acc.at[i]);
      } else {
        __stwb(reinterpret_cast<float2*>(to), float2{acc.at[i], acc.at[i + 1]});
      }
    }
  }
}

}  // namespace structjit::kernels
