#pragma once

#include "fft/cpu/points.hpp"
#include "fft/cpu/signal.hpp"

namespace structjit::kernels {

/// fft and ifft of dense signals, which a Line or a PointMatrix reads and writes where they lie.
template <class Config>
class DirectCallbacks {
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  static constexpr int kLanes = Config::kLanes;
  using Value = Complex<Vector<Real, kLanes>>;

 public:
  static bool serves(const TransformArguments& call) {
    const auto is_dense = [&](const Signals& all) {
      return all.stride == 1 && all.length == call.n;
    };
    return is_dense(call.input) && is_dense(call.output);
  }

  template <class Core>
  static void transform(const TransformArguments& call, SignalNumber number, Core& core) {
    const Point* x = Signal<Point>(call.input, number).data;
    Point* y = Signal<Point>(call.output, number).data;
    core.forward(
        [x, next = call.input.inner_stride](int t) {
          prefetch<0>(x + next + t);
          return directed(load_lanes<kLanes>(x + t));
        },
        [y, scale = static_cast<Real>(call.scale), next = call.output.inner_stride](int k,
                                                                                    Value value) {
          prefetch<1>(y + next + k);
          store_lanes<kLanes>(y + k, scaled(directed(value), Vector<Real, kLanes>(scale)));
        });
  }

 private:
  static Value directed(Value value) {
    return Config::kKind == TransformKind::ifft ? Value(value.im, value.re) : value;
  }

  /// Asks for the next signal's memory at the same place as this one's.
  template <int kForWriting>
  static void prefetch(const Point* address) {
    if constexpr (Config::kPrefetch) {
#pragma unroll
      for (int i = 0; i < kLanes; i += kCacheLineBytes / sizeof(Point))
        __builtin_prefetch(address + i, kForWriting, 2);
    }
  }
};

}  // namespace structjit::kernels
