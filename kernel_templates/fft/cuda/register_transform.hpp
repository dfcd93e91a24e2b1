#pragma once

#include "fft/cuda/roots.hpp"

// Short DFTs in one thread's registers. Each takes the kCount values that lie kStride apart.
namespace structjit::kernels {

template <int kCount, int kStride, class Real>
void transform_registers(Complex<Real>* values);

template <int kCount, int kStride, class Real>
void transform_by_halves(Complex<Real>* values) {
  constexpr int kHalf = kCount / 2;
  constexpr Roots<kHalf, -1, kHalf> kRoots;
  transform_registers<kHalf, 2 * kStride>(values);
  transform_registers<kHalf, 2 * kStride>(values + kStride);
  Complex<Real> results[kCount];
#pragma unroll
  for (int k = 0; k < kHalf; ++k) {
    const Complex<Real> even = values[2 * k * kStride];
    const Complex<Real> odd = values[(2 * k + 1) * kStride];
    // With the root's larger part taken out, the whole butterfly is six multiply-adds.
    const bool is_steep = 4 * k > kHalf && 4 * k < 3 * kHalf;
    const Complex<Real> turned = is_steep ? times_i(odd) : odd;
    const auto major = static_cast<Real>(is_steep ? kRoots.im[k] : kRoots.re[k]);
    const auto ratio =
        static_cast<Real>(is_steep ? -kRoots.re[k] / kRoots.im[k] : kRoots.im[k] / kRoots.re[k]);
    if (k == 0 || 2 * k == kHalf) {
      // Plain sums, which the compiler can fuse with a product before them.
      results[k] = k == 0 ? even + turned : even - turned;
      results[k + kHalf] = k == 0 ? even - turned : even + turned;
      continue;
    }
    const Complex<Real> term(fma(-ratio, turned.im, turned.re), fma(ratio, turned.re, turned.im));
    results[k] = {fma(major, term.re, even.re), fma(major, term.im, even.im)};
    results[k + kHalf] = {fma(-major, term.re, even.re), fma(-major, term.im, even.im)};
  }
#pragma unroll
  for (int k = 0; k < kCount; ++k) values[k * kStride] = results[k];
}

/// For an odd count. Frequencies k and -k have the same cosines, and opposite sines.
template <int kCount, int kStride, class Real>
void transform_by_symmetry(Complex<Real>* values) {
  constexpr int kHalf = kCount / 2;
  constexpr Roots<kHalf + 1, -2, kCount> kRoots;
  const Complex<Real> first = values[0];
  Complex<Real> sums[kHalf];
  Complex<Real> differences[kHalf];
#pragma unroll
  for (int t = 1; t <= kHalf; ++t) {
    sums[t - 1] = values[t * kStride] + values[(kCount - t) * kStride];
    differences[t - 1] = values[t * kStride] - values[(kCount - t) * kStride];
    values[0] = values[0] + sums[t - 1];
  }
#pragma unroll
  for (int k = 1; k <= kHalf; ++k) {
    Complex<Real> even = first;
    Complex<Real> odd;
#pragma unroll
    for (int t = 1; t <= kHalf; ++t) {
      const int power = k * t % kCount;
      const Complex<Real> root = kRoots.template at<Real>(smallest(power, kCount - power));
      const Real sine = power > kHalf ? -root.im : root.im;
      even = plus_scaled(even, sums[t - 1], root.re);
      odd = t == 1 ? differences[0] * sine : plus_scaled(odd, differences[t - 1], sine);
    }
    values[k * kStride] = even + times_i(odd);
    values[(kCount - k) * kStride] = even - times_i(odd);
  }
}

/// The method of Good and Thomas, for two counts with no common factor. It needs no twiddles.
template <int kRows, int kColumns, int kStride, class Real>
void transform_by_coprimes(Complex<Real>* values) {
  constexpr int kCount = kRows * kColumns;
  Complex<Real> matrix[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    matrix[i] = values[(i / kColumns * kColumns + i % kColumns * kRows) % kCount * kStride];
#pragma unroll
  for (int column = 0; column < kColumns; ++column)
    transform_registers<kRows, kColumns>(matrix + column);
#pragma unroll
  for (int row = 0; row < kRows; ++row) transform_registers<kColumns, 1>(matrix + row * kColumns);
#pragma unroll
  for (int k = 0; k < kCount; ++k)
    values[k * kStride] = matrix[k % kRows * kColumns + k % kColumns];
}

/// The highest power of the least prime factor that divides `count`, which is at least 2.
constexpr int first_prime_power(int count) {
  int prime = 2;
  while (count % prime != 0) ++prime;
  int power = prime;
  while (count % (power * prime) == 0) power *= prime;
  return power;
}

template <int kCount, int kStride, class Real>
void transform_registers(Complex<Real>* values) {
  if constexpr (kCount > 1) {
    constexpr int kPower = first_prime_power(kCount);
    if constexpr (kPower < kCount) {
      transform_by_coprimes<kPower, kCount / kPower, kStride>(values);
    } else if constexpr (kCount % 2 == 0) {
      transform_by_halves<kCount, kStride>(values);
    } else {
      transform_by_symmetry<kCount, kStride>(values);
    }
  }
}

}  // namespace structjit::kernels
