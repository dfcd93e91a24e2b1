#pragma once

#include "fft/cuda/roots.hpp"

// Short DFTs in one thread's registers. Each takes the kCount values that lie kStride apart.
namespace structjit::kernels {

template <int... kValues>
struct Indices {};

template <int kCount, int... kLater>
constexpr auto indices_below() {
  if constexpr (kCount == 0) {
    return Indices<kLater...>{};
  } else {
    return indices_below<kCount - 1, kCount - 1, kLater...>();
  }
}

/// The first half of the roots of a transform of kCount.
template <int kCount>
inline constexpr Roots<kCount / 2 + 1, -2, kCount> kRootsOf;

template <int kCount, int kStride, class Real>
void transform_registers(Complex<Real>* values);

/// Makes frequencies kLow and kLow + kCount / 2 from frequency kLow of each half.
template <int kCount, int kLow, class Real>
void join_halves(Complex<Real> even, Complex<Real> odd, Complex<Real>& low, Complex<Real>& high) {
  constexpr bool kIsSteep = 8 * kLow > kCount && 8 * kLow < 3 * kCount;
  if constexpr (kIsSteep) odd = times_i(odd);
  if constexpr (4 * kLow % kCount == 0) {
    // Plain sums, which the compiler can fuse with a product before them.
    (kIsSteep ? high : low) = even + odd;
    (kIsSteep ? low : high) = even - odd;
  } else {
    // With the root's larger part taken out, the whole butterfly is six multiply-adds.
    constexpr double kRe = kRootsOf<kCount>.re[kLow];
    constexpr double kIm = kRootsOf<kCount>.im[kLow];
    constexpr auto kMajor = static_cast<Real>(kIsSteep ? kIm : kRe);
    constexpr auto kRatio = static_cast<Real>(kIsSteep ? -kRe / kIm : kIm / kRe);
    const Complex<Real> term(fma(-kRatio, odd.im, odd.re), fma(kRatio, odd.re, odd.im));
    low = plus_scaled(even, term, kMajor);
    high = plus_scaled(even, term, -kMajor);
  }
}

/// A pack rather than a loop, which would double the time that NVRTC takes to optimise a kernel.
template <int kCount, int kStride, class Real, int... kLow>
void transform_by_halves(Complex<Real>* values, Indices<kLow...>) {
  constexpr int kHalf = kCount / 2;
  transform_registers<kHalf, 2 * kStride>(values);
  transform_registers<kHalf, 2 * kStride>(values + kStride);
  const Complex<Real> even[] = {values[2 * kLow * kStride]...};
  const Complex<Real> odd[] = {values[(2 * kLow + 1) * kStride]...};
  (join_halves<kCount, kLow>(even[kLow], odd[kLow], values[kLow * kStride],
                             values[(kLow + kHalf) * kStride]),
   ...);
}

/// For an odd count. Frequencies k and -k have the same cosines, and opposite sines.
template <int kCount, int kStride, class Real>
void transform_by_symmetry(Complex<Real>* values) {
  constexpr int kHalf = kCount / 2;
  constexpr auto kRoots = kRootsOf<kCount>;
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
      transform_by_halves<kCount, kStride>(values, indices_below<kCount / 2>());
    } else {
      transform_by_symmetry<kCount, kStride>(values);
    }
  }
}

}  // namespace structjit::kernels
