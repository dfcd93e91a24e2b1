#pragma once

#include "fft/cuda/pass.hpp"

// Every transform of any length n, by Bluestein's method. Each is a part of the sum over t of
// x[t] exp(-2 pi i (k + a)(t + b) / period), and that product of positions is a sum of three
// squares. So the transform is a chirp, a convolution with a chirp, and a chirp again.
namespace structjit::kernels {

template <class Config>
struct ChirpCallback : PassCallback<Config> {
  using Real = typename Config::Real;
  using enum TransformKind;
  static constexpr TransformKind kKind = Config::kKind;
  static constexpr bool kIsFourier = kKind <= irfft;
  static constexpr bool kIsSine = kKind >= dst2;
  static constexpr double kOutputShift = kIsFourier || kKind == dct2 ? 0 : kKind == dst2 ? 1 : 0.5;
  static constexpr double kInputShift = kIsFourier || kKind == dct3 ? 0 : kKind == dst3 ? 1 : 0.5;

  /// Whole turns are taken off the square exactly, before anything is rounded.
  Complex<Real> chirp(double position) const {
    const double period = (kIsFourier ? 1.0 : 2.0) * this->arguments.n;
    const double reciprocal = 1 / period;
    const double square = position * position;
    const auto angle =
        static_cast<Real>(fma(-2 * rint(square * reciprocal / 2), period, square) * reciprocal);
    return phase(kKind == ifft || kKind == irfft ? angle : -angle);
  }

  /// See TransformArguments::edge_scale.
  bool is_edge(int frequency) const {
    const int n = this->arguments.n;
    return kIsSine ? frequency == n - 1 : frequency == 0 || (kIsFourier && 2 * frequency == n);
  }
  Real edge_scale() const { return static_cast<Real>(this->arguments.edge_scale); }
};

template <class Config>
struct ChirpSource : ChirpCallback<Config> {
  using Own = ChirpCallback<Config>;
  using Real = typename Own::Real;
  using Point = typename Own::Point;
  using enum TransformKind;

  void read(Point (&values)[Own::kCount], int first) const {
    constexpr bool kComplex = Own::kIsFourier && Own::kKind != rfft;
    // These take half of a symmetric spectrum, in which all but the edges stand for two terms.
    constexpr bool kHalf = Own::kKind == irfft || Own::kKind == dct3 || Own::kKind == dst3;
    const auto x = this->template signal<Conditional<kComplex, Point, Real>>(this->arguments.from);
#pragma unroll
    for (int r = 0; r < Own::kCount; ++r) {
      // The upper half of the points is padding, whatever n is.
      values[r] = Point(0);
      if (2 * r >= Own::kCount) continue;
      const int t = first + r * Own::kStep;
      if constexpr (kComplex) {
        values[r] = x.get(t);
      } else {
        values[r].re = x.get(t);
      }
      if constexpr (kHalf)
        values[r] =
            this->is_edge(t) ? Point(values[r].re * this->edge_scale(), 0) : values[r] * Real{2};
      values[r] = values[r] * this->chirp(t + Own::kInputShift);
    }
  }
};

template <class Config>
struct ChirpFilterSource : ChirpCallback<Config> {
  using Own = ChirpCallback<Config>;
  /// That of the inverse transform. Any later, and its sums could overflow where the result does
  /// not.
  static constexpr auto kDivision = typename Own::Real{1} / Own::kPoints;

  void read(typename Own::Point (&values)[Own::kCount], int first) const {
#pragma unroll
    for (int r = 0; r < Own::kCount; ++r) {
      const int lag = first + r * Own::kStep - (2 * r >= Own::kCount ? Own::kPoints : 0);
      values[r] =
          abs(lag) < this->arguments.n
              ? conjugate(this->chirp(lag + Own::kOutputShift - Own::kInputShift)) * kDivision
              : typename Own::Point(0);
    }
  }
};

template <class Config>
struct ChirpSink : ChirpCallback<Config> {
  using Own = ChirpCallback<Config>;
  using Real = typename Own::Real;
  using Point = typename Own::Point;
  using enum TransformKind;

  void write(const Point (&values)[Own::kCount], int first) const {
    constexpr bool kComplex = Own::kIsFourier && Own::kKind != irfft;
    constexpr bool kHasEdges = Own::kKind == rfft || Own::kKind == dct2 || Own::kKind == dst2;
    constexpr Real kFactor = Own::kIsFourier || Own::kKind == dct3 || Own::kKind == dst3 ? 1 : 2;
    const auto y = this->template signal<Conditional<kComplex, Point, Real>>(this->arguments.to);
#pragma unroll
    for (int r = 0; 2 * r < Own::kCount; ++r) {
      const int k = first + r * Own::kStep;
      Point value = values[r] * this->chirp(k + Own::kOutputShift) * (kFactor * this->scale());
      if (kHasEdges && this->is_edge(k))
        value = {value.re * this->edge_scale(), kComplex ? 0 : value.im * this->edge_scale()};
      if constexpr (kComplex) {
        y.set(k, value);
      } else {
        y.set(k, Own::kIsSine ? -value.im : value.re);
      }
    }
  }
};

}  // namespace structjit::kernels
