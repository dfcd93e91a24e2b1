#pragma once

#include "kit/ptx/wgmma.hpp"
#include "kit/tile/fragment.hpp"
#include "kit/tile/smem_tile.hpp"

// The warpgroup-level GEMM, on sm_90a. The order is wgmma_fence, any number of wgmma,
// wgmma_commit_group, and wgmma_wait_group. Nothing else may touch the accumulator in between, or
// ptxas serialises the wgmmas.
namespace structjit::kernels {

/// The operand fence (CUTLASS's warpgroup_fence_operand). The compiler moves no use of the
/// accumulator across it.
template <int kColumns>
void fence_operand(AccFragment<kColumns>& acc) {
#pragma unroll
  for (int i = 0; i < acc.kCount; ++i) fence_register(acc.at[i]);
}

/// The matrix descriptor of an operand, from `mn` on.
template <class Side>
class SmemDescriptor {
 public:
  SmemDescriptor(const Side& side, int mn)
      : low_((Side::kKMajor ? side.smem.unswizzled(mn, 0) : side.smem.unswizzled(0, mn)) / 16 %
                 kFieldRange |
             kNextChunk << 16) {}

  u64 at(int k) const {
    const Storage origin{0};
    const u32 offset = Side::kKMajor ? origin.unswizzled(0, k) : origin.unswizzled(k, 0);
    return u64{kNextEightLines | kSwizzle << 30} << 32 | (low_ + offset / 16);
  }

 private:
  using Storage = typename Side::Storage;
  // Distances count 16 bytes.
  static constexpr u32 kFieldRange = 1 << 14;
  static constexpr bool kSwizzled = Storage::kChunkBytes > 16;
  static constexpr u32 kNextChunk =
      Side::kKMajor && kSwizzled ? 1 : Storage::kLines * Storage::kChunkBytes / 16;
  static constexpr u32 kNextEightLines = 8 * Storage::kChunkBytes / 16;
  static constexpr u32 kSwizzle = kSwizzled ? 8 - log2_of(Storage::kChunkBytes) : 0;
  static_assert(kSwizzled || Side::kKMajor);

  u32 low_;
};

/// Wgmma is defined where N is a power of two, and any other N is a sum of those.
template <int kColumns, class Start>
void for_each_width(int first, const Start& start) {
  constexpr int kWidth = 1 << log2_of(kColumns);
  start(Wgmma<kWidth>(), first);
  if constexpr (kColumns > kWidth) for_each_width<kColumns - kWidth>(first + kWidth, start);
}

/// acc += a[row...] b[column...], with both operands in shared memory (SS). It overwrites the
/// accumulator unless `add`.
template <int kColumns, class OperandA, class OperandB>
void wgmma(AccFragment<kColumns>& acc, const OperandA& a, int row, const OperandB& b, int column,
           bool add = true) {
  for_each_width<kColumns>(0, [&]<class Instruction>(Instruction, int first) {
    const SmemDescriptor<OperandA> rows(a, row);
    const SmemDescriptor<OperandB> columns(b, column + first);
#pragma unroll
    for (int k = 0; k < OperandA::kK; k += 16) {
      Instruction::template start<typename OperandA::Element, !OperandA::kKMajor,
                                  !OperandB::kKMajor>(acc.at + first / 2, rows.at(k), columns.at(k),
                                                      add || k > 0);
    }
  });
}

/// A is in registers (RS), which must stay as they are until the wgmma has finished.
template <int kColumns, int kFragments, class OperandB>
void wgmma(AccFragment<kColumns>& acc, const OperandFragment (&a)[kFragments], const OperandB& b,
           int column, bool add = true) {
  for_each_width<kColumns>(0, [&]<class Instruction>(Instruction, int first) {
    const SmemDescriptor<OperandB> columns(b, column + first);
#pragma unroll
    for (int i = 0; i < kFragments; ++i) {
      Instruction::template start<typename OperandB::Element, !OperandB::kKMajor>(
          acc.at + first / 2, a[i], columns.at(16 * i), add || i > 0);
    }
  });
}

/// Rounds an accumulator to the A fragments of another GEMM.
template <class T, int kColumns>
void to_a_fragments(OperandFragment (&fragments)[kColumns / 16], const AccFragment<kColumns>& acc) {
#pragma unroll
  for (int i = 0; i < kColumns / 16; ++i) {
    fragments[i] = to_a_fragment<T>(acc, 16 * i);
#pragma unroll
    for (u32& word : fragments[i].words) fence_register(word);
  }
}

/// Writes a warp's A fragments side by side, from `line` of a shared-memory tile on.
template <class Smem, int kFragments>
void store_a_fragments(Smem smem, int line, const OperandFragment (&fragments)[kFragments]) {
#pragma unroll
  for (int i = 0; i < kFragments; ++i) {
    stmatrix_x4(smem.at(line + lane_index() % 16, 16 * i + lane_index() / 16 * 8), fragments[i]);
  }
}

}  // namespace structjit::kernels
