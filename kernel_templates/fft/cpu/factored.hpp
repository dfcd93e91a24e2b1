#pragma once

#include "common/cpu/entry.hpp"
#include "fft/cpu/direct_ends.hpp"
#include "fft/cpu/paired_ends.hpp"
#include "fft/cpu/point_matrix.hpp"
#include "fft/cpu/turned_ends.hpp"

namespace structjit::kernels {

/// Any transform of a length that has only small prime factors.
template <class Config>
class FactoredTransform {
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  using Core = PointMatrix<Real, Config::kLanes>;
  using enum TransformKind;
  static constexpr TransformKind kKind = Config::kKind;
  using Turned = TurnedEnds<Real, Config::kLanes, kKind>;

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
    const Turned turned(call, first, second);

    if (workers.count == 0) {
      core.make_tables();
      return takes_pairs(kKind, call.n) ? make_pair_turns(call.n, first, second)
                                        : make_turns(call.n, turned);
    }
    if constexpr (kKind > ifft) {
      if (takes_pairs(kKind, call.n)) {
        PairedEnds<Real, Config::kLanes, kKind, Core> paired(call, core, first, second,
                                                             memory + call.shape.memory_size());
        return for_each_signal(call.count, worker, workers.count,
                               [&](SignalNumber number) { paired.transform(number); });
      }
    } else if constexpr (Config::kLanes > 1) {
      if (core.fills_vectors() && DirectEnds<Config>::serves(call)) {
        return for_each_signal(call.count, worker, workers.count, [&](SignalNumber number) {
          DirectEnds<Config>::transform(call, number, core);
        });
      }
    }
    for_each_signal(call.count, worker, workers.count, [&](SignalNumber number) {
      turned.read(number, core);
      Turned::kIsInverse ? core.inverse() : core.forward();
      turned.write(number, core.data());
    });
  }

 private:
  static void make_pair_turns(i64 n, Split<Real> first, Split<Real> second) {
    constexpr bool kIsType4 = kKind == dct4 || kKind == dst4;
    for (int k = 0; k < n / 2; ++k) {
      first.set(k, root_of_unity<Real>(kIsType4 ? 4 * k + 1 : 8 * k, 8 * n));
      second.set(k, root_of_unity<Real>(kIsType4 ? 2 * k : k, 4 * n));
    }
  }

  /// With shifts a and b, a cosine's angle is (2t + a)(2k + b) / 8n turns. A transform of 2n points
  /// supplies the term in tk, and these the others.
  static void make_turns(i64 n, const Turned& ends) {
    constexpr int kA = Turned::kInputShift;
    constexpr int kB = Turned::kOutputShift;
    for (int t = 0; t < n; ++t) {
      ends.set_turns(t, root_of_unity<Real>(2 * t * kB, 8 * n),
                     root_of_unity<Real>(kA * (2 * t + kB), 8 * n));
    }
  }
};

}  // namespace structjit::kernels
