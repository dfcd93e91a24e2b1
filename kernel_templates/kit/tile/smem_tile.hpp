#pragma once

#include "kit/numbers.hpp"
#include "kit/ptx/memory.hpp"

// Shared-memory tiles. One swizzled layout serves plain loads, ldmatrix, TMA and wgmma.
namespace structjit::kernels {

/// `kLines` lines of `kLength` contiguous elements, in TMA's 32-, 64- or 128-byte swizzle.
///
/// The lines are cut into chunks of that size, and chunk 0 of every line comes first. The 16-byte
/// vectors of a chunk are XORed with the line's number, so that the same vector of eight adjacent
/// lines lies in eight different banks. Chunks of one vector need no swizzle for that.
template <class T, int kLineCount, int kLineLength,
          int kChunkLength = smallest<int>(kLineLength, 128 / sizeof(T))>
struct SmemTile {
  using Element = T;
  static constexpr int kLines = kLineCount;
  static constexpr int kLength = kLineLength;
  static constexpr int kChunk = kChunkLength;
  static constexpr int kChunkBytes = kChunk * sizeof(T);
  static constexpr int kBytes = kLines * kLength * sizeof(T);
  static_assert(kChunkBytes == 16 || kChunkBytes == 32 || kChunkBytes == 64 || kChunkBytes == 128);
  static_assert(kLines % 8 == 0 && kLength % kChunk == 0);

  u32 address;  ///< For TMA and wgmma, a multiple of 8 * kChunkBytes.

  /// Where an element would be without the swizzle, which leaves every eighth line alone.
  u32 unswizzled(u32 line, u32 index) const {
    return address + (index / kChunk * kLines + line) * kChunkBytes + index % kChunk * kSize;
  }

  u32 at(u32 line, u32 index) const {
    const u32 swizzle = (line % 8 * kChunkBytes / 8) & (kChunkBytes - 16);
    return address + (index / kChunk * kLines + line) * kChunkBytes +
           ((index % kChunk * kSize) ^ swizzle);
  }

 private:
  static constexpr u32 kSize = sizeof(T);
};

/// A shared-memory tile as operand A or B of a GEMM. It is K-major if its lines run along K, and
/// otherwise MN-major. `mn` counts along M for A, and along N for B.
template <class Smem, bool kIsKMajor>
struct SmemOperand {
  using Storage = Smem;
  using Element = typename Smem::Element;
  static constexpr bool kKMajor = kIsKMajor;
  static constexpr int kMn = kKMajor ? Storage::kLines : Storage::kLength;
  static constexpr int kK = kKMajor ? Storage::kLength : Storage::kLines;

  Storage smem;

  u32 at(u32 mn, u32 k) const { return kKMajor ? smem.at(mn, k) : smem.at(k, mn); }
};

/// An operand that can be loaded in separate pieces, each `kPiece` along M or N.
template <class T, int kMn, int kK, bool kKMajor, int kPiece = kMn>
using SmemOperandOf =
    SmemOperand<Conditional<kKMajor, SmemTile<T, kMn, kK>,
                            SmemTile<T, kK, kMn, smallest<int>(kPiece, 128 / sizeof(T))>>,
                kKMajor>;

// Tiles move from global to shared memory by cp.async.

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
