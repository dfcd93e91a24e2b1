#pragma once

#include "fft/cpu/line.hpp"
#include "fft/cpu/signal.hpp"

namespace structjit::kernels {

/// fft and ifft of a power of two.
template <class Config>
class ComplexTransform {
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  using Value = typename Line<Config>::Value;
  static constexpr bool kInverse = Config::kKind == TransformKind::ifft;
  static constexpr int kLanes = Config::kLanes;

 public:
  using Arguments = Workers<TransformArguments>;

  static void run(const Arguments& workers, i64 worker) {
    const TransformArguments& call = workers.call;
    const auto scale = static_cast<Real>(call.scale);
    Line<Config> line(workers, worker);
    for_each_signal(call.count, worker, workers.count, [&](SignalNumber number) {
      const Signal<Point> x(call.input, number);
      const Signal<Point> y(call.output, number);
      if constexpr (kLanes > 1) {
        if (is_whole(x) && is_whole(y)) return run_directly(line, call, x.data, y.data, scale);
      }
      x.for_each([to = line.data()](int t, Point sample) { to.set(t, sample); });
      line.clear_from(x.length);
      kInverse ? line.inverse() : line.forward();
      y.for_each(
          [=, from = line.data()](int k, Point& result) { result = scaled(from[k], scale); });
    });
  }

 private:
  static bool is_whole(const Signal<Point>& signal) {
    return signal.stride == 1 && signal.length == Config::kPoints;
  }

  static Value directed(Value value) { return kInverse ? Value(value.im, value.re) : value; }

  /// Asks for the next signal's memory at the same place as this one's.
  template <int kForWriting>
  static void prefetch(const Point* address) {
    if constexpr (Config::kPrefetch) {
#pragma unroll
      for (int i = 0; i < kLanes; i += kCacheLineBytes / sizeof(Point))
        __builtin_prefetch(address + i, kForWriting, 2);
    }
  }

  static void run_directly(Line<Config>& line, const TransformArguments& call, const Point* x,
                           Point* y, Real scale) {
    line.forward(
        [x, next = call.input.inner_stride](int t) {
          prefetch<0>(x + next + t);
          return directed(load_lanes<kLanes>(x + t));
        },
        [y, scale, next = call.output.inner_stride](int k, Value value) {
          prefetch<1>(y + next + k);
          store_lanes<kLanes>(y + k, scaled(directed(value), Vector<Real, kLanes>(scale)));
        });
  }
};

}  // namespace structjit::kernels
