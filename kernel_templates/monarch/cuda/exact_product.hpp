#pragma once

#include "kit/gemm/warp_mma.hpp"

// Warp-level GEMMs that round no operand. One warp adds kK terms to each of its sums, which lie as
// in an AccFragment. A and B are StagedSides that start at the warp's own tile.
namespace structjit::kernels {

/// With multiply-adds, on any GPU.
template <class Data>
struct ExactFma {
  using Sum = Wide<Data>;
  static constexpr int kK = 1;

  static Wide<Data> rounded(Sum sum) { return sum; }

  template <int kFragments, int kCount, class Left, class Right>
  static void add(Sum (&sums)[kFragments][kCount], const Left& left, const Right& right) {
    const Left rows = left.from(lane_index() / 4, 0);
    const Right columns = right.from(lane_index() % 4 * 2, 0);
#pragma unroll
    for (int i = 0; i < kFragments * kCount; ++i) {
      Sum& sum = sums[i / kCount][i % kCount];
      sum = multiply_add(rows[i / kCount * kMmaM + i / 2 % 2 * 8],
                         columns[i % kCount / 4 * 8 + i % 2], sum);
    }
  }
};

/// With tensor cores, for 16-bit types, from sm_80.
template <class Data>
struct NarrowMma {
  using Sum = float;
  static constexpr int kK = 16;

  static float rounded(Sum sum) { return sum; }

  template <int kFragments, int kCount, class Left, class Right>
  static void add(Sum (&sums)[kFragments][kCount], const Left& left, const Right& right) {
    static_assert(kCount % 8 == 0);
    OperandFragment rows[kFragments];
#pragma unroll
    for (int m = 0; m < kFragments; ++m) rows[m] = WarpMma::load<false>(left, m * kMmaM, 0);
#pragma unroll
    for (int first = 0; first < kCount; first += 8) {
      const OperandFragment columns = WarpMma::load<true>(right, 2 * first, 0);
#pragma unroll
      for (int m = 0; m < kFragments; ++m) {
        mma_m16n8k16<Data>(sums[m] + first, rows[m], columns.words);
        mma_m16n8k16<Data>(sums[m] + first + 4, rows[m], columns.words + 2);
      }
    }
  }
};

/// With tensor cores, for the wider types. They are multiplied and summed in float64, which sm_80
/// and sm_90 do as fast as they do multiply-adds in float32.
template <class Data>
struct DoubleMma {
  using Sum = Conditional<kIsComplex<Data>, Complex<double>, double>;
  static constexpr int kK = 4;

  static Data rounded(Sum sum) { return convert<Data>(sum); }

  template <int kFragments, int kCount, class Left, class Right>
  static void add(Sum (&sums)[kFragments][kCount], const Left& left, const Right& right) {
    const Left own_left = left.from(lane_index() / 4, lane_index() % 4);
    const Right own_right = right.from(lane_index() / 4, lane_index() % 4);
    Sum rows[2 * kFragments];
#pragma unroll
    for (int i = 0; i < 2 * kFragments; ++i) rows[i] = convert<Sum>(own_left[8 * i]);
#pragma unroll
    for (int block = 0; block < kCount / 4; ++block) {
      const Sum column = convert<Sum>(own_right[8 * block]);
#pragma unroll
      for (int m = 0; m < kFragments; ++m)
        add_block(sums[m] + 4 * block, rows[2 * m], rows[2 * m + 1], column);
    }
  }

 private:
  template <class To, class From>
  static To convert(From value) {
    if constexpr (kIsComplex<To>) {
      return To(value.re, value.im);
    } else {
      return value;
    }
  }

  static void add_block(double* sums, double upper, double lower, double column) {
    mma_m16n8k4(sums, upper, lower, column);
  }

  static void add_block(Complex<double>* sums, Complex<double> upper, Complex<double> lower,
                        Complex<double> column) {
    double re[4] = {sums[0].re, sums[1].re, sums[2].re, sums[3].re};
    double im[4] = {sums[0].im, sums[1].im, sums[2].im, sums[3].im};
    mma_m16n8k4(re, upper.re, lower.re, column.re);
    mma_m16n8k4(im, upper.re, lower.re, column.im);
    mma_m16n8k4(re, upper.im, lower.im, -column.im);
    mma_m16n8k4(im, upper.im, lower.im, column.re);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = {re[i], im[i]};
  }
};

template <class Data, bool kTensorCores>
using ExactProduct =
    Conditional<kTensorCores, Conditional<kIs16Bit<Data>, NarrowMma<Data>, DoubleMma<Data>>,
                ExactFma<Data>>;

}  // namespace structjit::kernels
