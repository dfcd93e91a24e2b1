#pragma once

#include "fft/cuda/line_transform.hpp"
#include "fft/cuda/signal.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/ptx/memory.hpp"

namespace structjit::kernels {

/// Each line of a block is a worker. It transforms two segments at once, as the two parts of one
/// complex signal. Their powers at k add up to the mean of its powers at k and -k, so they need no
/// separating, and the mirror image is added once at the end.
template <class Config>
class Welch {
  using Lines = LineTransform<Config>;
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  static constexpr int kRadix = Config::kRadix;
  static constexpr int kStep = Lines::kThreadsInLine;

 public:
  using Arguments = WelchWork;
  static constexpr int kThreads = Lines::kThreads;
  static constexpr int kOccupancy = Config::kOccupancy;

  static void run(const Arguments& work) {
    const WelchArguments& call = work.call;
    const u64 worker = u64{blockIdx.x} * Config::kLines + Lines::after().line;
    const i64 signal = worker / work.parts;
    const i64 part = worker - signal * work.parts;
    const SignalNumber number{signal / call.count.inner, signal % call.count.inner,
                              signal < call.count.total()};

    const Lines lines;
    Real powers[kRadix] = {};
#pragma unroll 1
    for (int pair = 0; pair < work.pairs; ++pair) {
      Point values[kRadix];
      read_pair(call, number, 2 * (part * work.pairs + pair), values);
      lines.run(values, false);
#pragma unroll
      for (int r = 0; r < kRadix; ++r)
        powers[r] = fma(values[r].re, values[r].re, fma(values[r].im, values[r].im, powers[r]));
    }

    const Real* sums = Lines::share(powers);
    Signal<Real> output(call.output, number);
    output.data += part * work.part_stride;
#pragma unroll 2
    for (int k = Lines::after().thread; k < Config::kLength; k += kStep) {
      const bool is_doubled = call.one_sided && k != 0 && 2 * k != Config::kLength;
      output.set(k, (sums[k] + sums[-k & (Config::kLength - 1)]) *
                        static_cast<Real>(is_doubled ? call.scale : call.scale / 2));
    }
  }

 private:
  static void read_pair(const WelchArguments& call, SignalNumber number, i64 segment,
                        Point (&values)[kRadix]) {
    const int first = Lines::after().thread;
    const int length = call.window.length;
    const Signal<Real> input(call.input, number);
    const i64 hop = call.hop * input.stride;
    const auto length_of = [&](i64 own) {
      return number.exists && own < call.segments ? length : 0;
    };
    Signal<Real>(input.data + (segment + 1) * hop, input.stride, length_of(segment + 1))
        .template with_whole_access<Config::kLength>([&](auto odd) {
          const decltype(odd) even(odd.data - hop, odd.stride, length_of(segment));
#pragma unroll
          for (int r = 0; r < kRadix; ++r)
            values[r] = {even.get(first + r * kStep), odd.get(first + r * kStep)};
        });
    // Too few warps fit on a multiprocessor to hide the wait for the next pair.
    if (first * kRadix < length_of(segment + 3)) {
      for (int later = 2; later <= 3; ++later)
        prefetch_to_l2(input.data + (segment + later) * hop + first * kRadix * input.stride);
    }

    Point mean(0);
    if (call.removes_mean) {
#pragma unroll
      for (int r = 0; r < kRadix; ++r) mean = mean + values[r];
      mean = Lines::total(mean);
      mean = {mean.re / length, mean.im / length};
    }
    Signal<Real>(call.window, {0, 0, true})
        .template with_whole_access<Config::kLength>([&](auto window) {
#pragma unroll
          for (int r = 0; r < kRadix; ++r)
            values[r] = (values[r] - mean) * window.get(first + r * kStep);
        });
  }
};

}  // namespace structjit::kernels
