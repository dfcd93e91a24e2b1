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

/// Writes the part of a fragment that lies inside `matrix`, whose elements are T. The fragment
/// starts at (`row`, `column`). The matrix has vector-aligned rows or, if `kColumnMajor`, columns.
template <class T, bool kColumnMajor, int kColumns>
void store_accumulator(const AccFragment<kColumns>& acc, const Matrix& matrix, int row,
                       int column) {
  const auto write = [&](int down, int across, auto value) {
    const int r = row + down;
    const int c = column + across;
    const i64 offset = kColumnMajor ? c * matrix.column_stride + r : r * matrix.row_stride + c;
    const bool inside = r < static_cast<int>(matrix.rows) && c < static_cast<int>(matrix.columns);
    T* to = static_cast<T*>(matrix.data) + offset;
    if constexpr (kIs16Bit<T>) {
      store_if(inside, to, value);
    } else if (inside) {
      __stwb(reinterpret_cast<decltype(value)*>(to), value);
    }
  };
  if constexpr (kIs16Bit<T>) {
    // Four blocks of 8 by 8 make 16 bytes for each lane. Side by side they give the longest rows.
    constexpr bool kSideBySide = !kColumnMajor && kColumns % 32 == 0;
    const int line = lane_index() / 4;
    const int own = lane_index() % 4;
#pragma unroll
    for (int round = 0; round < kColumns / 16; ++round) {
      u32 words[4];
#pragma unroll
      for (int block = 0; block < 4; ++block) {
        const int i =
            kSideBySide ? round / 2 * 16 + round % 2 * 2 + block * 4 : round * 8 + block * 2;
        words[block] = pack_pair<T>(acc.at[i], acc.at[i + 1]);
        if constexpr (kColumnMajor) words[block] = movmatrix_trans(words[block]);
      }
      const int down = (kSideBySide ? round % 2 : own % 2) * 8;
      const int across = kSideBySide ? round / 2 * 32 + own * 8 : round * 16 + own / 2 * 8;
      write(down + (kColumnMajor ? 0 : line), across + (kColumnMajor ? line : 0),
            transpose_in_quad(words));
    }
  } else {
#pragma unroll
    for (int i = 0; i < acc.kCount; i += kColumnMajor ? 1 : 2) {
      if constexpr (kColumnMajor) {
        write(acc.row_of(i), acc.column_of(i), acc.at[i]);
      } else {
        write(acc.row_of(i), acc.column_of(i), float2{acc.at[i], acc.at[i + 1]});
      }
    }
  }
}

}  // namespace structjit::kernels
