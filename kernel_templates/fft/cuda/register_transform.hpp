#pragma once

#include "kit/numbers.hpp"

// Short DFTs in one thread's registers. Each takes the kCount values that lie kStride apart.
namespace structjit::kernels {

// Points of the unit circle. Angles count half turns, so that most of them are exact.

inline Complex<float> phase(float angle) {
  Complex<float> result;
  sincospif(angle, &result.im, &result.re);
  return result;
}

inline Complex<double> phase(double angle) {
  Complex<double> result;
  sincospi(angle, &result.im, &result.re);
  return result;
}

/// The phases of r * kNumerator / kDenominator for r below kCount, found when compiling. No angle
/// may be more than one half turn from 0.
template <int kCount, int kNumerator, int kDenominator>
struct Roots {
  double re[kCount] = {};
  double im[kCount] = {};

  constexpr Roots() {
    for (int r = 0; r < kCount; ++r) {
      const double angle = 1.0 * r * kNumerator / kDenominator;
      re[r] = sine_of(0.5 - (angle < 0 ? -angle : angle));
      im[r] = sine_of(angle > 0.5 ? 1 - angle : angle < -0.5 ? -1 - angle : angle);
    }
  }

  template <class Real>
  Complex<Real> at(int r) const {
    return {static_cast<Real>(re[r]), static_cast<Real>(im[r])};
  }

 private:
  static constexpr double sine_of(double angle) {
    const double x = angle * 3.14159265358979323846;
    double series = 1;
    for (int power = 25; power > 1; power -= 2) series = 1 - series * x * x / (power * (power - 1));
    return x * series;
  }
};

/// The phases of (position + offset) * kNumerator / (kDenominator * kPoints), for a thread that
/// holds the kCount positions first + r * kPoints / kCount.
template <class Real, int kPoints, int kCount, int kNumerator, int kDenominator>
class Ramp {
 public:
  explicit Ramp(int first, Real offset = 0)
      : base_(phase((static_cast<Real>(first) + offset) *
                    (Real{kNumerator} / kDenominator / kPoints))) {}

  Complex<Real> operator[](int r) const {
    constexpr Roots<kCount, kNumerator, kDenominator * kCount> kSteps;
    return r == 0 ? base_ : base_ * kSteps.template at<Real>(r);
  }

 private:
  Complex<Real> base_;
};

/// Multiplies kCount values by the powers of one phase. Every fourth power comes from a phase of
/// its own, which keeps the chains of products, and so their errors, short.
template <class Real, int kCount>
class Powers {
 public:
  Powers() = default;
  explicit Powers(Real angle) : one_(phase(angle)), four_(phase(4 * angle)) {}
  Powers(Complex<Real> first, Complex<Real> fourth) : one_(first), four_(fourth) {}

  /// The powers of a phase that is further on by 1 / kDenominator half turns.
  template <int kDenominator>
  Powers advanced() const {
    constexpr Roots<5, 1, kDenominator> kSteps;
    return {one_ * kSteps.template at<Real>(1), four_ * kSteps.template at<Real>(4)};
  }

  /// values[r] is multiplied by power r, and if `kScaled` by `factor` too.
  template <bool kScaled = false>
  void apply(Complex<Real> (&values)[kCount], Complex<Real> factor = {}) const {
    const Complex<Real> one = afresh(one_);
    const Complex<Real> four = afresh(four_);
    const Complex<Real> low[] = {one, one, one * one, one * one * one};
#pragma unroll
    for (int r = 0; r < kCount; ++r) {
      const bool has_factor = kScaled || r >= 4;
      if (r % 4 == 0 && r > 0) factor = kScaled || r > 4 ? factor * four : four;
      if (r % 4 != 0) {
        values[r] = values[r] * (has_factor ? factor * low[r % 4] : low[r % 4]);
      } else if (has_factor) {
        values[r] = values[r] * factor;
      }
    }
  }

 private:
  /// Otherwise the compiler keeps all the powers from one use to the next, and runs out of
  /// registers.
  static Complex<Real> afresh(Complex<Real> value) {
    if constexpr (kSame<Real, float>) {
      asm volatile("" : "+f"(value.re), "+f"(value.im));
    } else {
      asm volatile("" : "+d"(value.re), "+d"(value.im));
    }
    return value;
  }

  Complex<Real> one_;
  Complex<Real> four_;
};

template <class Real>
Complex<Real> operator*(Complex<Real> a, Real b) {
  return {a.re * b, a.im * b};
}

/// sum + a * b.
template <class Real>
Complex<Real> plus_scaled(Complex<Real> sum, Complex<Real> a, Real b) {
  return {fma(a.re, b, sum.re), fma(a.im, b, sum.im)};
}

template <class Real>
Complex<Real> times_i(Complex<Real> a) {
  return {-a.im, a.re};
}

/// Frequencies k and n/2 - k of n real samples give the transform of the samples' pairs at k.
/// `twiddle` is the phase of 2k/n.
template <class Real>
Complex<Real> joined(Complex<Real> own, Complex<Real> mirrored, Complex<Real> twiddle) {
  return own + conjugate(mirrored) + times_i(twiddle * (own - conjugate(mirrored)));
}

/// A point in memory that moves in one instruction.
template <class Real>
struct alignas(2 * sizeof(Real)) PointSlot {
  Real re;
  Real im;

  PointSlot(Complex<Real> value) : re(value.re), im(value.im) {}
  operator Complex<Real>() const {
    const PointSlot whole = *this;
    return {whole.re, whole.im};
  }
};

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
