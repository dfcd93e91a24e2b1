#pragma once

#include "kit/tile/fragment.hpp"
#include "kit/tile/smem_tile.hpp"

namespace structjit::kernels {

/// The calls of warp_mma.hpp for float32, on the tensor cores of sm_80 and later (3xTF32). Each
/// number is split into a high and a low TF32, and three products keep 22 bits of theirs.
///
/// The tensor cores round their sums toward zero, which would add up along K. So they sum only a
/// run of it from 0, and that is added in float32 (Ootomo and Yokota).
struct WarpTf32 {
  /// Both operands are K-major.
  template <int kFragments, int kColumns, class OperandA, class OperandB>
  static void multiply(AccFragment<kColumns> (&acc)[kFragments], const OperandA& a, int row,
                       const OperandB& b, int column) {
    static_assert(OperandA::kKMajor && OperandB::kKMajor);
    // To ldmatrix, four floats are a row of eight 16-bit elements.
    const int lane = lane_index();
#pragma unroll 2
    for (int k = 0; k < OperandA::kK; k += 16) {
      Halves<4> rows[kFragments][2];
#pragma unroll
      for (int i = 0; i < 2 * kFragments; ++i) {
        const u32 line = a.at(row + i / 2 * kMmaM + lane % 16, k + i % 2 * 8 + lane / 16 * 4);
        rows[i / 2][i % 2] = Halves<4>(ldmatrix_x4<false>(line).words);
      }
#pragma unroll
      for (int n = 0; n < kColumns; n += 8) {
        const OperandFragment both =
            ldmatrix_x4<false>(b.at(column + n + lane % 8, k + lane / 8 * 4));
        const Halves<2> columns[] = {Halves<2>(both.words), Halves<2>(both.words + 2)};
#pragma unroll
        for (int m = 0; m < kFragments; ++m) add_run(acc[m].at + n / 2, rows[m], columns);
      }
    }
  }

  /// An accumulator has the columns 2t and 2t + 1 where an A fragment has t and t + 4. B is read in
  /// the same order, so no shuffle is needed.
  template <int kFragments, int kColumns, int kK, class OperandB>
  static void multiply(AccFragment<kColumns> (&acc)[kFragments],
                       const AccFragment<kK> (&a)[kFragments], const OperandB& b, int column,
                       int first_k) {
    constexpr int kRun = smallest(kK / 8, 4 / kFragments);
#pragma unroll
    for (int k = 0; k < kK; k += 8 * kRun) {
      Halves<4> rows[kFragments][kRun];
#pragma unroll
      for (int i = 0; i < kRun * kFragments; ++i) {
        const float* own = a[i / kRun].at + k / 2 + i % kRun * 4;
        const u32 words[] = {__float_as_uint(own[0]), __float_as_uint(own[2]),
                             __float_as_uint(own[1]), __float_as_uint(own[3])};
        rows[i / kRun][i % kRun] = Halves<4>(words);
      }
#pragma unroll
      for (int n = 0; n < kColumns; n += 8) {
        Halves<2> columns[kRun];
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          const int own_n = column + n + lane_index() / 4;
          const int own_k = first_k + k + 8 * i + lane_index() % 4 * 2;
          const u32 words[] = {*shared_pointer<u32>(b.at(own_n, own_k)),
                               *shared_pointer<u32>(b.at(own_n, own_k + 1))};
          columns[i] = Halves<2>(words);
        }
#pragma unroll
        for (int m = 0; m < kFragments; ++m) add_run(acc[m].at + n / 2, rows[m], columns);
      }
    }
  }

 private:
  template <int kCount>
  struct Halves {
    u32 high[kCount];
    u32 low[kCount];

    Halves() = default;
    explicit Halves(const u32* floats) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        // It rounds to nearest, so that the low half has either sign and its cut has no bias. A
        // NaN may carry into the sign, but its low half is NaN too.
        high[i] = (floats[i] + 0x1000) & 0xffffe000;
        low[i] = __float_as_uint(__uint_as_float(floats[i]) - __uint_as_float(high[i]));
      }
    }
  };

  /// The small terms come first, so that they are not cut against the large ones.
  template <int kRun>
  static void add_run(float* acc, const Halves<4> (&a)[kRun], const Halves<2> (&b)[kRun]) {
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      mma_m16n8k8(sums, a[i].low, b[i].high);
      mma_m16n8k8(sums, a[i].high, b[i].low);
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i) mma_m16n8k8(sums, a[i].high, b[i].high);
#pragma unroll
    for (int i = 0; i < 4; ++i) acc[i] += sums[i];
  }
};

}  // namespace structjit::kernels
