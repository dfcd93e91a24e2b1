#pragma once

#include "kit/ptx/cp_async.hpp"
#include "kit/tile/smem_tile.hpp"

// Tiles move from global to shared memory by cp.async.
namespace structjit::kernels {

/// A tile in global memory whose lines are 16-byte aligned. Whatever lies outside it reads as zero.
template <class T>
struct GmemTile {
  const T* first;
  i64 stride;
  int count;
  int length;  ///< A whole number of 16 bytes.
};

/// `kThreads` threads, of which this is number `thread`, start to fill `kLines` by `kLength`
/// elements of a shared-memory tile, from its (`line`, `index`) on.
template <int kThreads, int kLines, int kLength, class Smem, class T>
void cp_async_tile(Smem smem, int line, int index, const GmemTile<T>& source, u32 thread) {
  constexpr int kPack = 16 / sizeof(T);
  constexpr int kPacksInLine = kLength / kPack;
  constexpr int kPacks = kLines * kPacksInLine;
  constexpr bool kWholeLines = kThreads % kPacksInLine == 0;
#pragma unroll
  for (int first = 0; first < kPacks; first += kThreads) {
    if (kPacks % kThreads != 0 && first + thread >= kPacks) break;
    // Written so that the thread's own part of each address is the same in every round.
    const int own_line = kWholeLines ? first / kPacksInLine + thread / kPacksInLine
                                     : (first + thread) / kPacksInLine;
    const int own_index = (kWholeLines ? thread : first + thread) % kPacksInLine * kPack;
    cp_async_16(smem.at(line + own_line, index + own_index),
                source.first + own_line * source.stride + own_index,
                own_line < source.count && own_index < source.length);
  }
}

}  // namespace structjit::kernels
