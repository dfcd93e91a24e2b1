#pragma once

#include "fft/cpu/line.hpp"
#include "fft/cpu/signal.hpp"

namespace structjit::kernels {

/// Any transform of any length, by Bluestein's method: see fft/cuda/chirp_ends.hpp. A launch with
/// no workers makes the three arrays that are common to those of the next launch.
template <class Config>
class ChirpTransform {
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  using enum TransformKind;
  static constexpr TransformKind kKind = Config::kKind;
  static constexpr int kPoints = Config::kPoints;
  static constexpr bool kIsFourier = kKind <= irfft;
  static constexpr bool kIsSine = kKind >= dst2;
  static constexpr bool kReadsHalf = kKind == irfft || kKind == dct3 || kKind == dst3;
  static constexpr bool kWritesEdges = kKind == rfft || kKind == dct2 || kKind == dst2;
  // These count halves of a position.
  static constexpr int kOutputShift = kIsFourier || kKind == dct2 ? 0 : kKind == dst2 ? 2 : 1;
  static constexpr int kInputShift = kIsFourier || kKind == dct3 ? 0 : kKind == dst3 ? 2 : 1;
  using Input = Conditional<kIsFourier && kKind != rfft, Point, Real>;
  using Output = Conditional<kIsFourier && kKind != irfft, Point, Real>;

 public:
  using Arguments = Workers<TransformArguments>;

  static void run(const Arguments& workers, i64 worker) {
    ChirpTransform own(workers, worker);
    const TransformArguments& call = workers.call;
    if (workers.count == 0) return own.make_chirps(call);
    for_each_signal(call.count, worker, workers.count, [&](SignalNumber number) {
      own.transform({call.input, number}, {call.output, number});
    });
  }

 private:
  ChirpTransform(const Arguments& workers, i64 worker)
      : line_(workers, worker),
        before_(Split<Real>::in(workers.common, 0, kPoints)),
        after_(Split<Real>::in(workers.common, 1, kPoints)),
        filter_(Split<Real>::in(workers.common, 2, kPoints)),
        n_(workers.call.n),
        edge_scale_(static_cast<Real>(workers.call.edge_scale)) {}

  /// Whole turns are taken off the square exactly, before anything is rounded.
  Point chirp(i64 halves) const {
    constexpr double kTurn =
        kKind == ifft || kKind == irfft ? 6.283185307179586477 : -6.283185307179586477;
    const i64 period = (kIsFourier ? 8 : 16) * i64{n_};
    const double angle =
        kTurn * static_cast<double>(halves * halves % period) / static_cast<double>(period);
    return {static_cast<Real>(__builtin_cos(angle)), static_cast<Real>(__builtin_sin(angle))};
  }

  bool is_edge(int frequency) const {
    return kIsSine ? frequency == n_ - 1 : frequency == 0 || (kIsFourier && 2 * frequency == n_);
  }

  void make_chirps(const TransformArguments& call) {
    constexpr int kLagShift = kOutputShift - kInputShift;
    const auto scale = static_cast<Real>(call.scale * (kIsFourier || kReadsHalf ? 1 : 2) / kPoints);
    line_.clear_from(0);
    for (int t = 0; t < n_; ++t) {
      const Point own = chirp(2 * t + kInputShift);
      const auto at = [&](int halves) { return kIsFourier ? own : chirp(halves); };
      before_.set(t, scaled(own, !kReadsHalf ? 1 : is_edge(t) ? edge_scale_ : 2));
      after_.set(t, scaled(at(2 * t + kOutputShift),
                           kWritesEdges && is_edge(t) ? scale * edge_scale_ : scale));
      line_.data().set(t, conjugate(at(kLagShift + 2 * t)));
      if (t > 0) line_.data().set(kPoints - t, conjugate(at(kLagShift - 2 * t)));
    }
    line_.forward();
    for (int k = 0; k < kPoints; ++k) filter_.set(k, line_.data()[k]);
  }

  void transform(const Signal<Input>& x, const Signal<Output>& y) {
    x.for_each([&, to = line_.data()](int t, Input sample) {
      if constexpr (kIsComplex<Input>) {
        if (kReadsHalf && is_edge(t)) sample.im = 0;
        to.set(t, product(before_[t], sample));
      } else {
        to.set(t, scaled(before_[t], sample));
      }
    });
    line_.clear_from(x.length);
    line_.forward();
    const Split<Real> spectrum = line_.data();
    for (int k = 0; k < kPoints; ++k) spectrum.set(k, product(spectrum[k], filter_[k]));
    line_.inverse();
    y.for_each([&, from = line_.data()](int k, Output& result) {
      const Point value = product(from[k], after_[k]);
      if constexpr (kIsComplex<Output>) {
        result = {value.re, kWritesEdges && is_edge(k) ? 0 : value.im};
      } else {
        result = kIsSine ? -value.im : value.re;
      }
    });
  }

  Line<Config> line_;
  Split<Real> before_;
  Split<Real> after_;
  Split<Real> filter_;
  int n_;
  Real edge_scale_;
};

}  // namespace structjit::kernels
