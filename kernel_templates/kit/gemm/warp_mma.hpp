#pragma once

#include "kit/cuda/pack.hpp"
#include "kit/tile/fragment.hpp"
#include "kit/tile/smem_tile.hpp"

// The warp-level GEMM. WarpMma and WarpFma offer the same two calls:
//
//   multiply(acc, a, row, b, column)
//       acc += a[row...] b[column...], with both operands in shared memory
//   multiply(acc, a, b, column, first_k)
//       A is the accumulator of an earlier GEMM, and B is read from `first_k` on
namespace structjit::kernels {

/// By mma.sync: sm_80 and later, and 16-bit types. An A in registers is rounded first.
struct WarpMma {
  /// What this lane gives to ldmatrix or stmatrix.
  template <bool kIsB, class Side>
  static u32 line_address(const Side& side, int mn, int k) {
    const u32 line = lane_index() % 8;
    const u32 minor = lane_index() / 8 % 2 * 8;
    const u32 major = lane_index() / 16 * 8;
    const u32 own_mn = mn + (kIsB ? major : minor);
    const u32 own_k = k + (kIsB ? minor : major);
    return Side::kKMajor ? side.at(own_mn + line, own_k) : side.at(own_mn, own_k + line);
  }

  /// For B, words 0 and 1 are the fragment of the first 8 columns, and words 2 and 3 that of the
  /// rest.
  template <bool kIsB, class Side>
  static OperandFragment load(const Side& side, int mn, int k) {
    return ldmatrix_x4<!Side::kKMajor>(line_address<kIsB>(side, mn, k));
  }

  /// Adds 16 of K.
  template <int kFragments, int kColumns, class OperandB>
  static void step(AccFragment<kColumns> (&acc)[kFragments], const OperandFragment (&a)[kFragments],
                   const OperandB& b, int column, int k) {
#pragma unroll
    for (int first = 0; first < kColumns; first += 16) {
      const OperandFragment b_fragment = load<true>(b, column + first, k);
#pragma unroll
      for (int m = 0; m < kFragments; ++m) {
        float* own = acc[m].at + first / 2;
        mma_m16n8k16<typename OperandB::Element>(own, a[m], b_fragment.words);
        mma_m16n8k16<typename OperandB::Element>(own + 4, a[m], b_fragment.words + 2);
      }
    }
  }

  template <int kFragments, int kColumns, class OperandA, class OperandB>
  static void multiply(AccFragment<kColumns> (&acc)[kFragments], const OperandA& a, int row,
                       const OperandB& b, int column) {
#pragma unroll
    for (int k = 0; k < OperandA::kK; k += 16) {
      OperandFragment a_fragments[kFragments];
#pragma unroll
      for (int m = 0; m < kFragments; ++m) {
        a_fragments[m] = load<false>(a, row + m * kMmaM, k);
      }
      step(acc, a_fragments, b, column, k);
    }
  }

  template <int kFragments, int kColumns, int kK, class OperandB>
  static void multiply(AccFragment<kColumns> (&acc)[kFragments],
                       const AccFragment<kK> (&a)[kFragments], const OperandB& b, int column,
                       int first_k) {
#pragma unroll
    for (int k = 0; k < kK; k += 16) {
      OperandFragment a_fragments[kFragments];
#pragma unroll
      for (int m = 0; m < kFragments; ++m) {
        a_fragments[m] = to_a_fragment<typename OperandB::Element>(a[m], k);
      }
      step(acc, a_fragments, b, column, first_k + k);
    }
  }
};

/// With multiply-adds in float32: any GPU, and any real type of up to 32 bits.
struct WarpFma {
  template <int kFragments, int kColumns, class OperandA, class OperandB>
  static void multiply(AccFragment<kColumns> (&acc)[kFragments], const OperandA& a, int row,
                       const OperandB& b, int column) {
    // The swizzle repeats after eight lines, so unrolling further gains nothing.
#pragma unroll 2
    for (int k = 0; k < OperandA::kK; k += kStep) {
      float rows[kFragments][2][kStep];
#pragma unroll
      for (int i = 0; i < 2 * kFragments; ++i) {
        read<1>(a, row + 8 * i + lane_index() / 4, k, &rows[i / 2][i % 2]);
      }
      step(acc, rows, b, column, k);
    }
  }

  template <int kFragments, int kColumns, int kK, class OperandB>
  static void multiply(AccFragment<kColumns> (&acc)[kFragments],
                       const AccFragment<kK> (&a)[kFragments], const OperandB& b, int column,
                       int first_k) {
#pragma unroll
    for (int block = 0; block < kK / 8; ++block) {
      // Two lanes of a quad hold each four of K. A loop over those keeps the code short.
#pragma unroll 1
      for (int holder = 0; holder < 4; holder += 2) {
        float rows[kFragments][2][kStep];
#pragma unroll
        for (int i = 0; i < 2 * kFragments; ++i) {
#pragma unroll
          for (int j = 0; j < kStep; ++j) {
            const float own = a[i / 2].at[4 * block + i % 2 * 2 + j % 2];
            rows[i / 2][i % 2][j] = __shfl_sync(kWholeWarp, own, holder + j / 2, 4);
          }
        }
        step(acc, rows, b, column, first_k + 8 * block + 2 * holder);
      }
    }
  }

 private:
  static constexpr int kStep = 4;

  /// `kCount` adjacent positions of M or N, by one step of K.
  template <int kCount, class Side>
  static void read(const Side& side, int mn, int k, float (*values)[kStep]) {
    using T = typename Side::Element;
    constexpr bool kKMajor = Side::kKMajor;
#pragma unroll
    for (int line = 0; line < (kKMajor ? kCount : kStep); ++line) {
      Pack<T, kKMajor ? kStep : kCount> pack;
      pack.load(shared_pointer<T>(kKMajor ? side.at(mn + line, k) : side.at(mn, k + line)));
#pragma unroll
      for (int i = 0; i < (kKMajor ? kStep : kCount); ++i) {
        (kKMajor ? values[line][i] : values[i][line]) = widen(pack.get(i));
      }
    }
  }

  template <int kFragments, int kColumns, class OperandB>
  static void step(AccFragment<kColumns> (&acc)[kFragments],
                   const float (&rows)[kFragments][2][kStep], const OperandB& b, int column,
                   int k) {
#pragma unroll
    for (int block = 0; block < kColumns / 8; ++block) {
      float columns[2][kStep];
      read<2>(b, column + 8 * block + lane_index() % 4 * 2, k, columns);
#pragma unroll
      for (int j = 0; j < kStep; ++j) {
#pragma unroll
        for (int i = 0; i < 4 * kFragments; ++i) {
          float& sum = acc[i / 4].at[4 * block + i % 4];
          sum = fmaf(rows[i / 4][i / 2 % 2][j], columns[i % 2][j], sum);
        }
      }
    }
  }
};

}  // namespace structjit::kernels
