#pragma once

#include "kit/numbers.hpp"

// Points of the unit circle. Angles count half turns, so that most of them are exact.
namespace structjit::kernels {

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

}  // namespace structjit::kernels
