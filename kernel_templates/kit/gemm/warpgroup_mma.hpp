#pragma once

#include "kit/ptx/registers.hpp"
#include "kit/ptx/wgmma.hpp"
#include "kit/tile/fragment.hpp"
#include "kit/tile/smem_tile.hpp"

// Four adjacent warps, a "group", multiply 64 rows on sm_90a while their threads go on. The order
// is open_products, any number of start_product, commit_products, and wait_for_products. Nothing
// else may touch the sums in between: the compiler would then run the products one at a time.
namespace structjit::kernels {

/// Keeps the compiler from moving a use of the sums across this point.
template <int kColumns>
void pin(Strip<kColumns>& sums) {
#pragma unroll
  for (int i = 0; i < sums.kCount; ++i) fence_register(sums.at[i]);
}

/// How wgmma finds an Operand from `extent` on.
template <class Side>
class Descriptor {
 public:
  Descriptor(const Side& side, int extent)
      : low_((Side::kDepthInLine ? side.panel.unpermuted(extent, 0)
                                 : side.panel.unpermuted(0, extent)) /
                 16 % kFieldRange |
             kNextChunk << 16) {}

  u64 at(int depth) const {
    const Storage origin{0};
    const u32 offset =
        Side::kDepthInLine ? origin.unpermuted(0, depth) : origin.unpermuted(depth, 0);
    return u64{kNextEightLines | kSwizzle << 30} << 32 | (low_ + offset / 16);
  }

 private:
  using Storage = typename Side::Storage;
  // Distances count 16 bytes.
  static constexpr u32 kFieldRange = 1 << 14;
  static constexpr u32 kNextChunk =
      Side::kDepthInLine ? 1 : Storage::kLines * Storage::kChunkBytes / 16;
  static constexpr u32 kNextEightLines = 8 * Storage::kChunkBytes / 16;
  static constexpr u32 kSwizzle = 8 - log2_of(Storage::kChunkBytes);

  u32 low_;
};

/// The instruction is defined for powers of two, and any other width is a sum of those.
template <int kColumns, class Start>
void for_each_width(int first, const Start& start) {
  constexpr int kWidth = 1 << log2_of(kColumns);
  start(Wgmma<kWidth>(), first);
  if constexpr (kColumns > kWidth) for_each_width<kColumns - kWidth>(first + kWidth, start);
}

/// left[row...] times right[column...], over their depth. It replaces the sums unless `add`.
template <int kColumns, class Left, class Right>
void start_product(Strip<kColumns>& sums, const Left& left, int row, const Right& right, int column,
                   bool add = true) {
  for_each_width<kColumns>(0, [&]<class Instruction>(Instruction, int first) {
    const Descriptor<Left> rows(left, row);
    const Descriptor<Right> columns(right, column + first);
#pragma unroll
    for (int depth = 0; depth < Left::kDepth; depth += 16) {
      Instruction::template start<typename Left::Element, !Left::kDepthInLine,
                                  !Right::kDepthInLine>(sums.at + first / 2, rows.at(depth),
                                                        columns.at(depth), add || depth > 0);
    }
  });
}

/// The left side is in registers, which must stay as they are until the product has ended.
template <int kColumns, int kSquares, class Right>
void start_product(Strip<kColumns>& sums, const Square (&left)[kSquares], const Right& right,
                   int column, bool add = true) {
  for_each_width<kColumns>(0, [&]<class Instruction>(Instruction, int first) {
    const Descriptor<Right> columns(right, column + first);
#pragma unroll
    for (int i = 0; i < kSquares; ++i) {
      Instruction::template start<typename Right::Element, !Right::kDepthInLine>(
          sums.at + first / 2, left[i], columns.at(16 * i), add || i > 0);
    }
  });
}

/// Rounds a strip, to be the left side of a product.
template <class T, int kColumns>
void round_to_squares(Square (&squares)[kColumns / 16], const Strip<kColumns>& strip) {
#pragma unroll
  for (int i = 0; i < kColumns / 16; ++i) {
    squares[i] = square_of<T>(strip, 16 * i);
#pragma unroll
    for (u32& word : squares[i].words) fence_register(word);
  }
}

/// Writes a warp's squares side by side, from `line` of a panel on.
template <class PanelType, int kSquares>
void store_squares(PanelType panel, int line, const Square (&squares)[kSquares]) {
#pragma unroll
  for (int i = 0; i < kSquares; ++i) {
    stmatrix_x4(panel.at(line + lane_index() % 16, 16 * i + lane_index() / 16 * 8), squares[i]);
  }
}

}  // namespace structjit::kernels
