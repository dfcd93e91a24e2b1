#pragma once

#include "fft/cpu/line.hpp"
#include "fft/cpu/signal.hpp"

namespace structjit::kernels {

/// The real transforms of a power of two n, through n/2 complex points. fft/cuda/real_ends.hpp
/// gives the mathematics. Turn k of the two tables is exp(-2 pi i a / n), where a is k and k/4, or
/// for type 4 (k + 1/4) / 2 and k/2. A worker has one further array, of n + 2 reals.
template <class Config>
class RealTransform {
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  using enum TransformKind;
  static constexpr TransformKind kKind = Config::kKind;
  static constexpr int kHalf = Config::kPoints;
  static constexpr int kN = 2 * kHalf;
  static constexpr bool kIsSine = kKind >= dst2;
  static constexpr auto kHalfRoot = static_cast<Real>(0.70710678118654752440);

 public:
  using Arguments = Workers<TransformArguments>;

  static void run(const Arguments& workers, i64 worker) {
    RealTransform own(workers, worker);
    const TransformArguments& call = workers.call;
    for_each_signal(call.count, worker, workers.count, [&](SignalNumber number) {
      if constexpr (kKind == rfft) {
        own.real_to_complex({call.input, number}, {call.output, number});
      } else if constexpr (kKind == irfft) {
        own.complex_to_real({call.input, number}, {call.output, number});
      } else {
        own.cosine_or_sine({call.input, number}, {call.output, number});
      }
    });
  }

 private:
  RealTransform(const Arguments& workers, i64 worker)
      : line_(workers, worker),
        first_(line_.table(Table::first_turns)),
        second_(line_.table(Table::second_turns)),
        reals_(static_cast<Real*>(line_.further_memory())),
        spectrum_(Split<Real>::in(reals_, 0, kHalf)),
        scale_(static_cast<Real>(workers.call.scale)),
        edge_scale_(static_cast<Real>(workers.call.edge_scale)) {}

  /// Twice frequency k of the samples, from the transform of their pairs. k is not 0.
  Point separated(Split<Real> pairs, int k) const {
    const Point mirrored = conjugate(pairs[kHalf - k]);
    return pairs[k] + mirrored + times_i(product(first_[k], mirrored - pairs[k]));
  }

  /// Frequencies k and n/2 - k give the transform of the samples' pairs at k.
  Point joined(Point own, Point mirrored, int k) const {
    return own + conjugate(mirrored) +
           times_i(product(conjugate(first_[k]), own - conjugate(mirrored)));
  }

  void read(const Signal<Real>& x) const {
    x.for_each([to = reals_](int t, Real sample) { to[t] = sample; });
    for (int t = x.length; t < kN; ++t) reals_[t] = 0;
  }

  void write(const Signal<Real>& y) const {
    y.for_each([from = reals_, scale = scale_](int t, Real& result) { result = from[t] * scale; });
  }

  void real_to_complex(const Signal<Real>& x, const Signal<Point>& y) {
    read(x);
    for (int j = 0; j < kHalf; ++j) line_.data().set(j, {reals_[2 * j], reals_[2 * j + 1]});
    line_.forward();
    const Split<Real> pairs = line_.data();
#pragma clang loop vectorize(assume_safety)
    for (int k = 1; k < kHalf; ++k) spectrum_.set(k, separated(pairs, k));
    spectrum_.set(0, {2 * edge_scale_ * (pairs.re[0] + pairs.im[0]), 0});
    spectrum_.set(kHalf, {2 * edge_scale_ * (pairs.re[0] - pairs.im[0]), 0});
    y.for_each([from = spectrum_, half = scale_ / 2](int k, Point& result) {
      result = scaled(from[k], half);
    });
  }

  void complex_to_real(const Signal<Point>& x, const Signal<Real>& y) {
    x.for_each([to = spectrum_](int k, Point value) { to.set(k, value); });
    for (int k = x.length; k <= kHalf; ++k) spectrum_.set(k, Point(0));
    spectrum_.set(0, {spectrum_.re[0] * edge_scale_, 0});
    spectrum_.set(kHalf, {spectrum_.re[kHalf] * edge_scale_, 0});
#pragma clang loop vectorize(assume_safety)
    for (int k = 0; k < kHalf; ++k)
      line_.data().set(k, joined(spectrum_[k], spectrum_[kHalf - k], k));
    line_.inverse();
    for (int j = 0; j < kHalf; ++j) {
      reals_[2 * j] = line_.data().re[j];
      reals_[2 * j + 1] = line_.data().im[j];
    }
    write(y);
  }

  void cosine_or_sine(const Signal<Real>& x, const Signal<Real>& y) {
    read(x);
    if constexpr (kKind == dct2 || kKind == dst2) {
      type2();
    } else if constexpr (kKind == dct3 || kKind == dst3) {
      type3();
    } else {
      type4();
    }
    write(y);
  }

  static Real odd_sample(Real value) { return kIsSine ? -value : value; }
  Real& frequency(int k) const { return reals_[kIsSine ? kN - 1 - k : k]; }

  void type2() {
    const Split<Real> to = line_.data();
    if constexpr (kHalf == 1) to.set(0, {reals_[0], odd_sample(reals_[1])});
#pragma clang loop vectorize(assume_safety)
    for (int j = 0; j < kHalf / 2; ++j) {
      const Real* four = reals_ + 4 * j;
      to.set(j, {four[0], four[2]});
      to.set(kHalf - 1 - j, {odd_sample(four[3]), odd_sample(four[1])});
    }
    line_.forward();
    const Split<Real> pairs = line_.data();
    frequency(0) = 2 * edge_scale_ * (pairs.re[0] + pairs.im[0]);
    frequency(kHalf) = 2 * kHalfRoot * (pairs.re[0] - pairs.im[0]);
#pragma clang loop vectorize(assume_safety)
    for (int k = 1; k < kHalf; ++k) {
      const Point turned = product(separated(pairs, k), second_[k]);
      frequency(k) = turned.re;
      frequency(kN - k) = -turned.im;
    }
  }

  void type3() {
    const Split<Real> to = line_.data();
    to.set(0, joined({frequency(0) * edge_scale_, 0}, {2 * kHalfRoot * frequency(kHalf), 0}, 0));
#pragma clang loop vectorize(assume_safety)
    for (int k = 1; k < kHalf; ++k) {
      const auto turned = [&](int own) {
        return product(conjugate(second_[own]), {frequency(own), -frequency(kN - own)});
      };
      to.set(k, joined(turned(k), turned(kHalf - k), k));
    }
    line_.inverse();
    const Split<Real> from = line_.data();
    if constexpr (kHalf == 1) {
      reals_[0] = from.re[0];
      reals_[1] = odd_sample(from.im[0]);
    }
#pragma clang loop vectorize(assume_safety)
    for (int j = 0; j < kHalf / 2; ++j) {
      Real* four = reals_ + 4 * j;
      four[0] = from.re[j];
      four[1] = odd_sample(from.im[kHalf - 1 - j]);
      four[2] = from.im[j];
      four[3] = odd_sample(from.re[kHalf - 1 - j]);
    }
  }

  void type4() {
    for (int j = 0; j < kHalf; ++j)
      line_.data().set(j, product({reals_[2 * j], odd_sample(reals_[kN - 1 - 2 * j])}, first_[j]));
    line_.forward();
    for (int j = 0; j < kHalf; ++j) {
      const Point turned = product(line_.data()[j], second_[j]);
      frequency(2 * j) = 2 * turned.re;
      frequency(kN - 1 - 2 * j) = -2 * turned.im;
    }
  }

  Line<Config> line_;
  Split<Real> first_;
  Split<Real> second_;
  Real* reals_;
  Split<Real> spectrum_;  ///< The same memory as `reals_`.
  Real scale_;
  Real edge_scale_;
};

}  // namespace structjit::kernels
