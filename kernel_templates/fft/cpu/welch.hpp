#pragma once

#include "fft/cpu/line.hpp"
#include "fft/cpu/signal.hpp"

namespace structjit::kernels {

/// Transforms two segments at once, as the parts of one complex signal. Their powers at k add up to
/// the mean of its powers at k and -k. A worker has a further array of doubles for the sums.
template <class Config>
class Welch {
  using Real = typename Config::Real;
  static constexpr int kPoints = Config::kPoints;

 public:
  using Arguments = Workers<WelchArguments>;

  static void run(const Arguments& workers, i64 worker) {
    const WelchArguments& call = workers.call;
    Line<Config> line(workers, worker);
    auto* sums = static_cast<double*>(line.further_memory());
    for_each_signal(call.count, worker, workers.count, [&](SignalNumber number) {
      for (int k = 0; k < kPoints; ++k) sums[k] = 0;
      for (i64 segment = 0; segment < call.segments; segment += 2) {
        read_segment(call, number, segment, line.data().re);
        read_segment(call, number, segment + 1, line.data().im);
        line.forward();
        const Split<Real> z = line.data();
        for (int k = 0; k < kPoints; ++k) sums[k] += z.re[k] * z.re[k] + z.im[k] * z.im[k];
      }
      const Signal<Real> output(call.output, number);
      for (int k = 0; k < output.length; ++k) {
        const bool is_doubled = call.one_sided && k != 0 && 2 * k != kPoints;
        output[k] =
            (sums[k] + sums[(kPoints - k) % kPoints]) * (is_doubled ? call.scale : call.scale / 2);
      }
    });
  }

 private:
  [[gnu::noinline]] static void read_segment(const WelchArguments& call, SignalNumber number,
                                             i64 segment, Real* to) {
    Signal<Real> x(call.input, number);
    x.length = segment < call.segments ? call.window.length : 0;
    for (int t = x.length; t < kPoints; ++t) to[t] = 0;
    if (x.length == 0) return;
    x.data += segment * call.hop * x.stride;
    x.for_each([=](int t, Real sample) { to[t] = sample; });
    const double mean = call.removes_mean ? total(to) / x.length : 0;
    Signal<Real>(call.window, {0, 0}).for_each([=](int t, Real weight) {
      to[t] = static_cast<Real>(to[t] - mean) * weight;
    });
  }

  static double total(const Real* samples) {
    constexpr int kLanes = Config::kLanes;
    Vector<double, kLanes> sums(0);
    for (int t = 0; t < kPoints; t += kLanes)
      sums += __builtin_convertvector(load_lanes<kLanes>(samples + t), Vector<double, kLanes>);
    double sum = 0;
    for (int lane = 0; lane < kLanes; ++lane) sum += sums[lane];
    return sum;
  }
};

}  // namespace structjit::kernels
