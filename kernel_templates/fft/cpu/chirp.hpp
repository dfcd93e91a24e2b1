#pragma once

#include "fft/cpu/callbacks.hpp"
#include "fft/cpu/line.hpp"

namespace structjit::kernels {

/// Any transform of any length, by Bluestein's method: see fft/cuda/chirp_callbacks.hpp. The
/// workers have three arrays in common.
template <class Config>
class ChirpTransform {
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  using Callbacks = TwiddledCallbacks<Real, Config::kLanes, Config::kKind>;
  static constexpr int kPoints = Config::kPoints;

 public:
  using Arguments = Workers<TransformArguments>;

  static void run(const Arguments& workers, i64 worker) {
    ChirpTransform own(workers, worker);
    if (workers.count == 0) return own.make_chirps();
    for_each_signal(workers.call.count, worker, workers.count,
                    [&](SignalNumber number) { own.transform(number); });
  }

 private:
  ChirpTransform(const Arguments& workers, i64 worker)
      : line_(workers, worker),
        callbacks_(workers.call, Split<Real>::in(workers.common, 0, kPoints),
                   Split<Real>::in(workers.common, 1, kPoints)),
        filter_(Split<Real>::in(workers.common, 2, kPoints)),
        n_(workers.call.n) {}

  Point chirp(i64 halves) const {
    const Point root =
        root_of_unity<Real>(halves * halves, (Callbacks::kIsFourier ? 8 : 16) * i64{n_});
    return Callbacks::kIsInverse ? conjugate(root) : root;
  }

  void make_chirps() {
    constexpr int kLagShift = Callbacks::kOutputShift - Callbacks::kInputShift;
    line_.clear_from(0);
    for (int t = 0; t < n_; ++t) {
      const Point own = chirp(2 * t + Callbacks::kInputShift);
      const auto at = [&](int halves) { return Callbacks::kIsFourier ? own : chirp(halves); };
      callbacks_.set_twiddles(t, own, at(2 * t + Callbacks::kOutputShift));
      line_.data().set(t, conjugate(at(kLagShift + 2 * t)));
      if (t > 0) line_.data().set(kPoints - t, conjugate(at(kLagShift - 2 * t)));
    }
    line_.forward();
    // The inverse's division comes first, or its sums could overflow where the result does not.
    for (int k = 0; k < kPoints; ++k) filter_.set(k, scaled(line_.data()[k], Real{1} / kPoints));
  }

  void transform(SignalNumber number) {
    callbacks_.read(number, line_);
    line_.forward();
    const Split<Real> spectrum = line_.data();
    for (int k = 0; k < kPoints; ++k) spectrum.set(k, product(spectrum[k], filter_[k]));
    line_.inverse();
    callbacks_.write(number, line_.data());
  }

  Line<Config> line_;
  Callbacks callbacks_;
  Split<Real> filter_;
  int n_;
};

}  // namespace structjit::kernels
