#pragma once

#include "fft/cpu/callbacks.hpp"
#include "fft/cpu/line.hpp"
#include "fft/cpu/paired_callbacks.hpp"

namespace structjit::kernels {

/// fft and ifft of a power of two.
template <class Config>
class ComplexTransform {
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  static constexpr bool kInverse = Config::kKind == TransformKind::ifft;

 public:
  using Arguments = Workers<TransformArguments>;

  static void run(const Arguments& workers, i64 worker) {
    const TransformArguments& call = workers.call;
    const auto scale = static_cast<Real>(call.scale);
    Line<Config> line(workers, worker);
    for_each_signal(call.count, worker, workers.count, [&](SignalNumber number) {
      if constexpr (Config::kLanes > 1) {
        if (DirectCallbacks<Config>::serves(call))
          return DirectCallbacks<Config>::transform(call, number, line);
      }
      const Signal<Point> x(call.input, number);
      const Signal<Point> y(call.output, number);
      x.for_each([to = line.data()](int t, Point sample) { to.set(t, sample); });
      line.clear_from(x.length);
      kInverse ? line.inverse() : line.forward();
      y.for_each(
          [=, from = line.data()](int k, Point& result) { result = scaled(from[k], scale); });
    });
  }
};

/// The real transforms of a power of two. A worker has one further array.
template <class Config>
struct RealTransform {
  using Arguments = Workers<TransformArguments>;

  static void run(const Arguments& workers, i64 worker) {
    const Line<Config> line(workers, worker);
    PairedCallbacks<typename Config::Real, Config::kLanes, Config::kKind, Line<Config>> callbacks(
        workers.call, line, line.table(Table::first_twiddles), line.table(Table::second_twiddles),
        line.further_memory());
    for_each_signal(workers.call.count, worker, workers.count,
                    [&](SignalNumber number) { callbacks.transform(number); });
  }
};

}  // namespace structjit::kernels
