#pragma once

#include "fft/cuda/pass.hpp"

// The real transforms of a power of two n, each through one complex transform of n/2 points.
//
// rfft reads its samples in pairs, and separates their two spectra afterwards. irfft joins them
// first. DCT 2 is the rfft of the even samples followed by the odd ones backward, twiddled by a
// quarter of a sample, and DCT 3 is its transpose. DCT 4 pairs each even sample with an odd one
// from the other end. A DST is the DCT with its samples' signs alternating and its frequencies
// reversed.
namespace structjit::kernels {

template <class Config>
struct RealCallback : PassCallback<Config> {
  using Callback = PassCallback<Config>;
  using Real = typename Callback::Real;
  using enum TransformKind;
  static constexpr TransformKind kKind = Config::kKind;
  static constexpr int kN = 2 * Callback::kPoints;
  static constexpr bool kIsSine = kKind == dst2 || kKind == dst3 || kKind == dst4;
  static constexpr bool kIsType2 = kKind == dct2 || kKind == dst2;
  static constexpr bool kIsType3 = kKind == dct3 || kKind == dst3;

  /// Phases that go through kNumerator / kDenominator half turns over the n/2 points.
  template <int kNumerator, int kDenominator>
  using Twiddle = Ramp<Real, Callback::kPoints, Callback::kCount, kNumerator, kDenominator>;

  /// The sample that stands at place j in the order of DCT 2.
  static int reordered(int j) { return j < Callback::kPoints ? 2 * j : 2 * (kN - j) - 1; }

  static Real alternated(Real value, int sample) {
    return kIsSine && sample % 2 != 0 ? -value : value;
  }
  static int flipped(int frequency) { return kIsSine ? kN - 1 - frequency : frequency; }
  Real edge_scale() const { return static_cast<Real>(this->arguments.edge_scale); }
};

template <class Config>
struct RealSource : RealCallback<Config> {
  using Own = RealCallback<Config>;
  using Real = typename Own::Real;
  using Point = typename Own::Point;
  using Values = Point[Own::kCount];

  void read(Values& values, int first) const {
    const Signals& from = this->arguments.from;
    if constexpr (Own::kKind == TransformKind::irfft) {
      this->template signal<Point>(from).with_best_access(
          [&](auto x) { read_spectrum(values, first, x); });
    } else {
      this->template signal<Real>(from)
          .template with_best_access<Own::kKind == TransformKind::rfft>(
              [&](auto x) { read_reals(values, first, x); });
    }
  }

 private:
  template <class X>
  void read_spectrum(Values& values, int first, const X& x) const {
    const typename Own::template Twiddle<1, 1> twiddles(first);
#pragma unroll
    for (int r = 0; r < Own::kCount; ++r) {
      const int k = first + r * Own::kStep;
      Point own = x.get(k);
      Point mirrored = x.get(Own::kPoints - k);
      if (r == 0 && k == 0) {
        own = {own.re * this->edge_scale(), 0};
        mirrored = {mirrored.re * this->edge_scale(), 0};
      }
      values[r] = joined(own, mirrored, twiddles[r]);
    }
  }

  template <class X>
  void read_reals(Values& values, int first, const X& x) const {
    const auto sample = [&](int t) { return Own::alternated(x.get(t), t); };
    const auto frequency = [&](int k) { return x.get(Own::flipped(k)); };
    const typename Own::template Twiddle<1, 1> halves(first);
    const typename Own::template Twiddle<1, 4> eighths(first);
    const typename Own::template Twiddle<-1, 2> quarters(first, 0.25);
#pragma unroll
    for (int r = 0; r < Own::kCount; ++r) {
      const int j = first + r * Own::kStep;
      if constexpr (Own::kKind == TransformKind::rfft) {
        values[r] = x.get_pair(j);
      } else if constexpr (Own::kIsType2) {
        values[r] = {sample(Own::reordered(2 * j)), sample(Own::reordered(2 * j + 1))};
      } else if constexpr (Own::kIsType3) {
        constexpr auto kHalfRoot = static_cast<Real>(0.70710678118654752440);
        const Point own = r == 0 && j == 0 ? Point(frequency(0) * this->edge_scale(), 0)
                                           : Point(frequency(j), -frequency(Own::kN - j));
        const Point mirrored(frequency(Own::kPoints - j), -frequency(Own::kPoints + j));
        values[r] =
            joined(eighths[r] * own, conjugate(eighths[r]) * Point(kHalfRoot, kHalfRoot) * mirrored,
                   halves[r]);
      } else {
        values[r] = Point(sample(2 * j), sample(Own::kN - 1 - 2 * j)) * quarters[r];
      }
    }
  }
};

template <class Config>
struct RealSink : RealCallback<Config> {
  using Own = RealCallback<Config>;
  using Real = typename Own::Real;
  using Point = typename Own::Point;
  using Values = Point[Own::kCount];
  static constexpr bool kNeedsMirror = Own::kKind == TransformKind::rfft || Own::kIsType2;

  template <class Mirror>
  void write(const Values& values, int first, const Mirror& mirror) const {
    using Element = Conditional<Own::kIsType2, Real, Point>;
    const typename Own::template Twiddle<-1, 1> halves(first);
    const typename Own::template Twiddle<-1, 4> eighths(first);
    this->template signal<Element>(this->arguments.to).with_best_access([&](auto y) {
#pragma unroll
      for (int r = 0; r < Own::kCount; ++r) {
        const int k = first + r * Own::kStep;
        const Point mirrored = conjugate(mirror(r));
        const Point even = values[r] + mirrored;
        const Point odd = times_i(halves[r] * (mirrored - values[r]));
        const Point twice = (even + odd) * this->scale();
        const Real twice_middle = (even.re - odd.re) * this->scale();
        const bool is_edge = r == 0 && k == 0;
        if constexpr (Own::kIsType2) {
          const Point twiddled = twice * eighths[r];
          y.set(Own::flipped(k), is_edge ? twiddled.re * this->edge_scale() : twiddled.re);
          y.set(Own::flipped(is_edge ? Own::kPoints : Own::kN - k),
                is_edge ? twice_middle * static_cast<Real>(0.70710678118654752440) : -twiddled.im);
        } else if (is_edge) {
          y.set(0, {twice.re * this->edge_scale() / 2, 0});
          y.set(Own::kPoints, {twice_middle * this->edge_scale() / 2, 0});
        } else {
          y.set(k, twice * Real{0.5});
        }
      }
    });
  }

  void write(const Values& values, int first) const {
    constexpr bool kPairs = Own::kKind == TransformKind::irfft;
    const typename Own::template Twiddle<-1, 2> quarters(first);
    this->template signal<Real>(this->arguments.to).template with_best_access<kPairs>([&](auto y) {
      const auto set_sample = [&](int t, Real value) { y.set(t, Own::alternated(value, t)); };
#pragma unroll
      for (int r = 0; r < Own::kCount; ++r) {
        const int j = first + r * Own::kStep;
        const Point value = values[r] * this->scale();
        if constexpr (kPairs) {
          y.set_pair(j, value);
        } else if constexpr (Own::kIsType3) {
          set_sample(Own::reordered(2 * j), value.re);
          set_sample(Own::reordered(2 * j + 1), value.im);
        } else {
          const Point twiddled = value * quarters[r] * Real{2};
          y.set(Own::flipped(2 * j), twiddled.re);
          y.set(Own::flipped(Own::kN - 1 - 2 * j), -twiddled.im);
        }
      }
    });
  }
};

}  // namespace structjit::kernels
