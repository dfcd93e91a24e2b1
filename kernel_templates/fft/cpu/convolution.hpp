#pragma once

#include "fft/cpu/line.hpp"
#include "fft/cpu/signal.hpp"
#include "kit/epilogue/along_row.hpp"

namespace structjit::kernels {

/// The passes of ConvolutionArguments. The first table twists a signal by a quarter turn over the
/// points, which makes the convolution a cyclic one. Lag t - points has -i times the place of t.
template <class Config>
class Convolution {
  using Real = typename Config::Real;
  using Data = typename Config::Data;
  using Tap = typename Config::Tap;
  using Point = Complex<Real>;
  using enum ConvolutionPass;
  static constexpr ConvolutionPass kPass = Config::kPass;
  static constexpr int kPoints = Config::kPoints;

 public:
  using Arguments = ArgumentsOf<Config, Workers<ConvolutionArguments>>;

  static void run(const Arguments& workers, i64 worker) {
    Convolution own(workers, worker);
    const SignalCount count = workers.call.count;
    // The two axes are exchanged, so that a channel's spectrum stays in the cache for its batch.
    const SignalCount by_channel{count.inner, kPass == correlation ? 1 : count.outer};
    for_each_signal(by_channel, worker, workers.count, [&](SignalNumber exchanged) {
      const SignalNumber number{exchanged.inner, exchanged.outer};
      if constexpr (kPass == spectrum) {
        own.transform_taps(number);
      } else if constexpr (kPass == correlation) {
        own.correlate(number.inner);
        own.write_gradients(number);
      } else {
        own.convolve(workers, number);
      }
    });
  }

 private:
  Convolution(const Arguments& workers, i64 worker)
      : call_(workers.call), line_(workers, worker), twist_(line_.table(Table::first_twiddles)) {}

  bool is_used(int lag) const { return lag > -call_.input.length && lag < call_.output.length; }

  void transform_taps(SignalNumber channel) {
    const Taps taps = call_.taps;
    const Signal<Tap> forward(taps.forward, channel);
    const Signal<Tap> reversed(taps.reversed, channel);
    const auto tap = [&](int lag) -> Real {
      if (!is_used(lag)) return 0;
      const Real own = forward.get(lag < 0 ? lag + taps.period : lag);
      if (lag == 0 && taps.drops_first_reversed) return own;
      return own + reversed.get(lag > 0 ? taps.period - lag : -lag);
    };
    for (int t = 0; t < kPoints; ++t)
      line_.data().set(t, product(twist_[t], {tap(t), -tap(t - kPoints)}));
    line_.forward();
    Signal<Point>(call_.spectrum, channel).for_each([from = line_.data()](int k, Point& result) {
      result = from[k];
    });
  }

  Split<Real> spectrum_of(const Signal<Data>& x) {
    x.for_each([to = line_.data(), twist = twist_](int t, Data sample) {
      to.set(t, scaled(twist[t], widen(sample)));
    });
    line_.clear_from(x.length);
    line_.forward();
    return line_.data();
  }

  void convolve(const Arguments& workers, SignalNumber number) {
    const Split<Real> points = spectrum_of({call_.input, number});
    const Point* filter = Signal<Point>(call_.spectrum, {0, number.inner}).data;
    const Channels& skips = call_.skip;
    // The spectrum of the skip term is constant.
    const Real skip = skips.data == nullptr
                          ? 0
                          : read_element<Data>(skips.data, number.inner * skips.stride, skips.wide);
    const Real sign = call_.adjoint ? -1 : 1;
    for (int k = 0; k < kPoints; ++k)
      points.set(k, product(points[k], {filter[k].re + skip, sign * filter[k].im}));
    line_.inverse();
    const Signal<Data> other(call_.other, number);
    const auto value_at = [=, from = line_.data(), twist = twist_](int t) {
      const Real sum = product(from[t], conjugate(twist[t])).re / kPoints;
      return kPass == gelu_gradient ? other.get(t) * activated(sum) : activated(sum);
    };
    const Signal<Data> output(call_.output, number);
    if constexpr (kHasEpilogue<Config>) {
      Real* values = line_.data().re;
      for (int t = 0; t < output.length; ++t) values[t] = value_at(t);
      apply_epilogue_along_row<Config>(workers.epilogue, values, output.length,
                                       number.outer * call_.count.inner + number.inner, 0);
      output.for_each([=](int t, Data& result) { result = narrow<Data>(values[t]); });
    } else {
      output.for_each([=](int t, Data& result) { result = narrow<Data>(value_at(t)); });
    }
  }

  static Real activated(Real x) {
    if constexpr (kPass == plain) return x;
    const Real argument = x * static_cast<Real>(-0.70710678118654752440);
    const Real below =
        (kSame<Real, float> ? __builtin_erfcf(argument) : __builtin_erfc(argument)) / 2;
    if constexpr (kPass == gelu) return x * below;
    return below + x * exponential(Vector<Real, 1>(-x * x / 2))[0] *
                       static_cast<Real>(0.39894228040143267794);
  }

  /// Leaves the channel's correlations, summed over the batch and still twisted, in the line. The
  /// worker has a further array of doubles for the sums, and then one of reals.
  void correlate(i64 channel) {
    const auto sums = Split<double>::in(line_.further_memory(), 0, kPoints);
    const auto kept = Split<Real>::in(Split<double>::in(sums.re, 1, kPoints).re, 0, kPoints);
    for (int k = 0; k < kPoints; ++k) sums.set(k, Complex<double>(0));
    for (i64 outer = 0; outer < call_.count.outer; ++outer) {
      const Split<Real> input = spectrum_of({call_.input, {outer, channel}});
      for (int k = 0; k < kPoints; ++k) kept.set(k, conjugate(input[k]));
      const Split<Real> gradient = spectrum_of({call_.other, {outer, channel}});
      for (int k = 0; k < kPoints; ++k) {
        const Point term = product(gradient[k], kept[k]);
        sums.set(k, sums[k] + Complex<double>(term.re, term.im));
      }
    }
    for (int k = 0; k < kPoints; ++k)
      line_.data().set(k, Point(sums.re[k] / kPoints, sums.im[k] / kPoints));
    line_.inverse();
  }

  void write_gradients(SignalNumber channel) const {
    const auto at = [&](int lag) -> Real {
      if (!is_used(lag)) return 0;
      const int place = lag < 0 ? lag + kPoints : lag;
      const Point value = product(line_.data()[place], conjugate(twist_[place]));
      return lag < 0 ? -value.im : value.re;
    };
    const Taps& taps = call_.taps;
    const Signal<Tap> forward(taps.forward, channel);
    const Signal<Tap> reversed(taps.reversed, channel);
    for (int t = 0; t < forward.length; ++t) forward.set(t, at(t) + at(t - taps.period));
    for (int t = 0; t < reversed.length; ++t)
      reversed.set(t, t == 0 && taps.drops_first_reversed ? 0 : at(-t) + at(taps.period - t));
    const Channels& skip = call_.skip;
    if (skip.data != nullptr)
      write_element<Data>(skip.data, channel.inner * skip.stride, skip.wide, at(0));
  }

  const ConvolutionArguments call_;
  Line<Config> line_;
  Split<Real> twist_;
};

}  // namespace structjit::kernels
