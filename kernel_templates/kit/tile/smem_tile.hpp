#pragma once

#include "kit/numbers.hpp"
#include "kit/ptx/memory.hpp"

// How matrices lie in shared memory. One layout serves plain loads, ldmatrix, TMA and wgmma.
namespace structjit::kernels {

/// `kLines` lines of `kLength` adjacent elements.
///
/// The lines are cut into chunks of 32, 64 or 128 bytes, and chunk 0 of every line comes first.
/// The 16-byte packs of a chunk are permuted by the line's number, so that the same pack of eight
/// adjacent lines lies in eight different banks.
template <class T, int kLineCount, int kLineLength,
          int kChunkLength = smallest<int>(kLineLength, 128 / sizeof(T))>
struct Panel {
  using Element = T;
  static constexpr int kLines = kLineCount;
  static constexpr int kLength = kLineLength;
  static constexpr int kChunk = kChunkLength;
  static constexpr int kChunkBytes = kChunk * sizeof(T);
  static constexpr int kBytes = kLines * kLength * sizeof(T);
  static_assert(kChunkBytes == 32 || kChunkBytes == 64 || kChunkBytes == 128);
  static_assert(kLines % 8 == 0 && kLength % kChunk == 0);

  u32 address;  ///< For TMA and wgmma, a multiple of 8 * kChunkBytes.

  /// Where an element would be without the permutation, which leaves every eighth line alone.
  u32 unpermuted(u32 line, u32 index) const {
    return address + (index / kChunk * kLines + line) * kChunkBytes + index % kChunk * kSize;
  }

  u32 at(u32 line, u32 index) const {
    const u32 permutation = (line % 8 * kChunkBytes / 8) & (kChunkBytes - 16);
    return address + (index / kChunk * kLines + line) * kChunkBytes +
           ((index % kChunk * kSize) ^ permutation);
  }

 private:
  static constexpr u32 kSize = sizeof(T);
};

/// A Panel as one side of a product. The product sums along the "depth". The other axis, the
/// "extent", runs along the rows of the result for the left side and its columns for the right.
template <class PanelType, bool kDepthRunsAlongLines>
struct Operand {
  using Storage = PanelType;
  using Element = typename PanelType::Element;
  static constexpr bool kDepthInLine = kDepthRunsAlongLines;
  static constexpr int kExtent = kDepthInLine ? Storage::kLines : Storage::kLength;
  static constexpr int kDepth = kDepthInLine ? Storage::kLength : Storage::kLines;

  Storage panel;

  u32 at(u32 extent, u32 depth) const {
    return kDepthInLine ? panel.at(extent, depth) : panel.at(depth, extent);
  }
};

/// An Operand that can be filled in separate pieces, each `kPiece` of its extent.
template <class T, int kExtent, int kDepth, bool kDepthInLine, int kPiece = kExtent>
using OperandOf =
    Operand<Conditional<kDepthInLine, Panel<T, kExtent, kDepth>,
                        Panel<T, kDepth, kExtent, smallest<int>(kPiece, 128 / sizeof(T))>>,
            kDepthInLine>;

}  // namespace structjit::kernels
