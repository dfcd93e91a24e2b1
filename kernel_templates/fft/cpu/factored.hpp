#pragma once

#include "fft/cpu/direct_callbacks.hpp"
#include "fft/cpu/paired_callbacks.hpp"
#include "fft/cpu/point_matrix.hpp"
#include "fft/cpu/twiddled_callbacks.hpp"
#include "fft/cpu/twiddles.hpp"
#include "kit/cpu/entry.hpp"

namespace structjit::kernels {

/// Any transform of a length that has only small prime factors.
template <class Config>
class FactoredTransform {
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  using Core = PointMatrix<Real, Config::kLanes>;
  using enum TransformKind;
  static constexpr TransformKind kKind = Config::kKind;

 public:
  using Arguments = Workers<FactoredArguments>;

  static void run(const Arguments& workers, i64 worker) {
    const FactoredArguments& call = workers.call;
    auto* tables = static_cast<Point*>(workers.common);
    Point* memory =
        static_cast<Point*>(workers.memory) + worker * workers.bytes_each / sizeof(Point);
    const Core core(call.shape, tables, memory);
    const auto first =
        Split<Real>::in(tables + call.shape.tables_size(), 0, MatrixShape::padded(call.n));
    const auto second =
        Split<Real>::in(tables + call.shape.tables_size(), 1, MatrixShape::padded(call.n));

    if (workers.count == 0) {
      core.make_tables();
      return make_twiddles<kKind>(call, first, second);
    }
    if constexpr (kKind > ifft) {
      if (takes_pairs(kKind, call.n)) {
        PairedCallbacks<Real, Config::kLanes, kKind, Core> paired(
            call, core, first, second, memory + call.shape.memory_size());
        return for_each_signal(call.count, worker, workers.count,
                               [&](SignalNumber number) { paired.transform(number); });
      }
    } else if constexpr (Config::kLanes > 1) {
      if (core.fills_vectors() && DirectCallbacks<Config>::serves(call)) {
        return for_each_signal(call.count, worker, workers.count, [&](SignalNumber number) {
          DirectCallbacks<Config>::transform(call, number, core);
        });
      }
    }
    const TwiddledCallbacks<Real, Config::kLanes, kKind> twiddled(call, first, second);
    for_each_signal(call.count, worker, workers.count,
                    [&](SignalNumber number) { twiddled.transform(number, core); });
  }
};

}  // namespace structjit::kernels
