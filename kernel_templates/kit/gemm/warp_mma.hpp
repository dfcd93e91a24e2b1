#pragma once

#include "kit/cuda/pack.hpp"
#include "kit/tile/fragment.hpp"
#include "kit/tile/smem_tile.hpp"

// One warp adds a product of Operands to its Strips. `Mma` and `Fma` offer the same two calls:
//
//   multiply(sums, left, row, right, column)
//       left[row...] times right[column...], over their depth
//   multiply(sums, strips, right, column, depth)
//       the left side is in registers, and the right's depth is taken from `depth` on
namespace structjit::kernels {

/// With tensor cores: sm_80 and later, and 16-bit types. A left side in registers is rounded first.
struct Mma {
  /// A right side holds its two halves of the extent in words 0 and 1, and in words 2 and 3.
  template <bool kIsRight, class Side>
  static Square load(const Side& side, int extent, int depth) {
    const u32 line = lane_index() % 8;
    const u32 minor = lane_index() / 8 % 2 * 8;
    const u32 major = lane_index() / 16 * 8;
    const u32 own_extent = extent + (kIsRight ? major : minor);
    const u32 own_depth = depth + (kIsRight ? minor : major);
    return load_square<!Side::kDepthInLine>(Side::kDepthInLine
                                                ? side.at(own_extent + line, own_depth)
                                                : side.at(own_extent, own_depth + line));
  }

  /// Adds 16 of the depth.
  template <int kStrips, int kColumns, class Right>
  static void step(Strip<kColumns> (&sums)[kStrips], const Square (&left)[kStrips],
                   const Right& right, int column, int depth) {
#pragma unroll
    for (int first = 0; first < kColumns; first += 16) {
      const Square square = load<true>(right, column + first, depth);
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        float* own = sums[strip].at + first / 2;
        mma_m16n8k16<typename Right::Element>(own, left[strip], square.words);
        mma_m16n8k16<typename Right::Element>(own + 4, left[strip], square.words + 2);
      }
    }
  }

  template <int kStrips, int kColumns, class Left, class Right>
  static void multiply(Strip<kColumns> (&sums)[kStrips], const Left& left, int row,
                       const Right& right, int column) {
#pragma unroll
    for (int depth = 0; depth < Left::kDepth; depth += 16) {
      Square squares[kStrips];
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        squares[strip] = load<false>(left, row + strip * kStripRows, depth);
      }
      step(sums, squares, right, column, depth);
    }
  }

  template <int kStrips, int kColumns, int kDepth, class Right>
  static void multiply(Strip<kColumns> (&sums)[kStrips], const Strip<kDepth> (&left)[kStrips],
                       const Right& right, int column, int first_depth) {
#pragma unroll
    for (int depth = 0; depth < kDepth; depth += 16) {
      Square squares[kStrips];
#pragma unroll
      for (int strip = 0; strip < kStrips; ++strip) {
        squares[strip] = square_of<typename Right::Element>(left[strip], depth);
      }
      step(sums, squares, right, column, first_depth + depth);
    }
  }
};

/// With multiply-adds in float32: any GPU, and any real type of up to 32 bits.
struct Fma {
  template <int kStrips, int kColumns, class Left, class Right>
  static void multiply(Strip<kColumns> (&sums)[kStrips], const Left& left, int row,
                       const Right& right, int column) {
    // The permutation of a Panel repeats after eight lines, so unrolling further gains nothing.
#pragma unroll 2
    for (int depth = 0; depth < Left::kDepth; depth += kStep) {
      float rows[kStrips][2][kStep];
#pragma unroll
      for (int i = 0; i < 2 * kStrips; ++i) {
        read<1>(left, row + 8 * i + lane_index() / 4, depth, &rows[i / 2][i % 2]);
      }
      step(sums, rows, right, column, depth);
    }
  }

  template <int kStrips, int kColumns, int kDepth, class Right>
  static void multiply(Strip<kColumns> (&sums)[kStrips], const Strip<kDepth> (&left)[kStrips],
                       const Right& right, int column, int first_depth) {
#pragma unroll
    for (int block = 0; block < kDepth / 8; ++block) {
      // Two lanes of a quad hold each four of the depth. A loop over those keeps the code short.
#pragma unroll 1
      for (int holder = 0; holder < 4; holder += 2) {
        float rows[kStrips][2][kStep];
#pragma unroll
        for (int i = 0; i < 2 * kStrips; ++i) {
#pragma unroll
          for (int k = 0; k < kStep; ++k) {
            const float own = left[i / 2].at[4 * block + i % 2 * 2 + k % 2];
            rows[i / 2][i % 2][k] = __shfl_sync(kWholeWarp, own, holder + k / 2, 4);
          }
        }
        step(sums, rows, right, column, first_depth + 8 * block + 2 * holder);
      }
    }
  }

 private:
  static constexpr int kStep = 4;

  /// `kCount` adjacent positions of the extent, by one step of the depth.
  template <int kCount, class Side>
  static void read(const Side& side, int extent, int depth, float (*values)[kStep]) {
    using T = typename Side::Element;
    constexpr bool kAlongDepth = Side::kDepthInLine;
#pragma unroll
    for (int line = 0; line < (kAlongDepth ? kCount : kStep); ++line) {
      Pack<T, kAlongDepth ? kStep : kCount> pack;
      pack.load(shared_pointer<T>(kAlongDepth ? side.at(extent + line, depth)
                                              : side.at(extent, depth + line)));
#pragma unroll
      for (int i = 0; i < (kAlongDepth ? kStep : kCount); ++i) {
        (kAlongDepth ? values[line][i] : values[i][line]) = widen(pack.get(i));
      }
    }
  }

  template <int kStrips, int kColumns, class Right>
  static void step(Strip<kColumns> (&sums)[kStrips], const float (&rows)[kStrips][2][kStep],
                   const Right& right, int column, int depth) {
#pragma unroll
    for (int block = 0; block < kColumns / 8; ++block) {
      float columns[2][kStep];
      read<2>(right, column + 8 * block + lane_index() % 4 * 2, depth, columns);
#pragma unroll
      for (int k = 0; k < kStep; ++k) {
#pragma unroll
        for (int i = 0; i < 4 * kStrips; ++i) {
          float& sum = sums[i / 4].at[4 * block + i % 4];
          sum = fmaf(rows[i / 4][i / 2 % 2][k], columns[i % 2][k], sum);
        }
      }
    }
  }
};

}  // namespace structjit::kernels
