#pragma once

#include "fft/cpu/signal.hpp"
#include "fft/cpu/twisted.hpp"
#include "kit/epilogue/along_row.hpp"

namespace structjit::kernels {

/// The passes of ConvolutionArguments. Lag t - points has -i times the place of t. Besides its
/// Line, a worker has Blocks for a signal, for its factor and, in doubles, for a correlation.
template <class Config>
class Convolution {
  using Real = typename Config::Real;
  using Data = typename Config::Data;
  using Tap = typename Config::Tap;
  using Point = Complex<Real>;
  using enum ConvolutionPass;
  static constexpr ConvolutionPass kPass = Config::kPass;
  static constexpr int kBlocks = Config::kBlocks;
  static constexpr int kBlockPoints = Config::kPoints;
  static constexpr int kPoints = kBlocks * kBlockPoints;
  static constexpr int kLanes = Config::kLanes;
  using Value = typename TwistedTransform<Config>::Value;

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
      : call_(workers.call),
        transform_(workers, worker),
        signal_{transform_.further_memory()},
        factor_{signal_.end()} {}

  bool is_used(int lag) const { return lag > -call_.input.length && lag < call_.output.length; }

  void transform_taps(SignalNumber channel) {
    split_taps(channel);
    for (int r = 0; r < kBlocks; ++r) transform_.forward(signal_[r]);
    signal_.interleave(Signal<Point>(call_.spectrum, channel).data);
  }

  void split_taps(SignalNumber channel) const {
    const Taps taps = call_.taps;
    const Signal<Tap> forward(taps.forward, channel);
    const Signal<Tap> reversed(taps.reversed, channel);
    const bool is_causal =
        reversed.length == 0 && forward.length <= taps.period - call_.input.length;
    if (is_causal) return split(forward.part(0, call_.output.length), signal_);
    const auto tap = [&](int lag) -> Real {
      if (!is_used(lag)) return 0;
      const Real own = forward.get(lag < 0 ? lag + taps.period : lag);
      if (lag == 0 && taps.drops_first_reversed) return own;
      return own + reversed.get(lag > 0 ? taps.period - lag : -lag);
    };
    for (int j = 0, t = 0; j < kBlocks; ++j) {
      for (int m = 0; m < kBlockPoints; ++m, ++t) signal_[j].set(m, {tap(t), -tap(t - kPoints)});
    }
    transform_.split([from = signal_](int j, int m) { return from[j].template load<kLanes>(m); },
                     signal_);
  }

  template <class T>
  [[gnu::noinline]] void split(const Signal<T> x, const Blocks<Config> to) const {
    transform_.split(
        [x](int j, int m) { return x.template lanes_at<kLanes>(j * kBlockPoints + m); }, to);
  }

  void read_filter(i64 channel) {
    const Channels& skips = call_.skip;
    // The spectrum of the skip term is constant.
    const Real skip = skips.data == nullptr
                          ? 0
                          : read_element<Data>(skips.data, channel * skips.stride, skips.wide);
    const Real sign = call_.adjoint ? -1 : 1;
    factor_.deinterleave([=, from = Signal<Point>(call_.spectrum, {0, channel}).data](int k) {
      const Value own = load_lanes<kLanes>(from + k);
      return Value(own.re + skip, own.im * sign);
    });
    filter_channel_ = channel;
  }

  void convolve(const Arguments& workers, SignalNumber number) {
    if (number.inner != filter_channel_) read_filter(number.inner);
    split(Signal<Data>(call_.input, number), signal_);
    for (int r = 0; r < kBlocks; ++r) {
      const Split<Real> block = signal_[r];
      const Split<Real> filter = factor_[r];
      transform_.forward(block);
      for (int k = 0; k < kBlockPoints; k += kLanes)
        block.template store<kLanes>(
            k, block.template load<kLanes>(k) * filter.template load<kLanes>(k));
      transform_.inverse(block);
    }
    transform_.template join<false>(signal_);
    for (int first = 0; first < call_.output.length; first += kBlockPoints)
      write_output(workers, number, first);
  }

  /// Writes the block that starts at `first`.
  void write_output(const Arguments& workers, SignalNumber number, int first) const {
    Real* values = signal_[first / kBlockPoints].re;
    const auto value_at = [=, other = Signal<Data>(call_.other, number)](int t) {
      const Real sum = values[t] / kPoints;
      return kPass == gelu_gradient ? other.get(first + t) * activated(sum) : activated(sum);
    };
    const Signal<Data> output = Signal<Data>(call_.output, number).part(first, kBlockPoints);
    if constexpr (kHasEpilogue<Config>) {
      for (int t = 0; t < output.length; ++t) values[t] = value_at(t);
      apply_epilogue_along_row<Config>(workers.epilogue, values, output.length,
                                       number.outer * call_.count.inner + number.inner, first);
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

  /// Leaves the channel's correlations, summed over the batch, in `signal_`.
  void correlate(i64 channel) {
    const Blocks<Config, double> sums{factor_.end()};
    __builtin_memset(sums.memory, 0, kBlocks * 2 * part_size(kBlockPoints) * sizeof(double));
    for (i64 outer = 0; outer < call_.count.outer; ++outer) {
      split(Signal<Data>(call_.input, {outer, channel}), factor_);
      split(Signal<Data>(call_.other, {outer, channel}), signal_);
      for (int r = 0; r < kBlocks; ++r) {
        const Split<Real> input = factor_[r];
        const Split<Real> gradient = signal_[r];
        transform_.forward(input);
        transform_.forward(gradient);
        for (int k = 0; k < kBlockPoints; ++k) {
          const Point term = product(gradient[k], conjugate(input[k]));
          sums[r].set(k, sums[r][k] + Complex<double>(term.re, term.im));
        }
      }
    }
    for (int r = 0; r < kBlocks; ++r) {
      for (int k = 0; k < kBlockPoints; ++k)
        signal_[r].set(k, Point(sums[r].re[k] / kPoints, sums[r].im[k] / kPoints));
      transform_.inverse(signal_[r]);
    }
    transform_.template join<true>(signal_);
  }

  void write_gradients(SignalNumber channel) const {
    const auto at = [&](int lag) -> Real {
      if (!is_used(lag)) return 0;
      const int place = lag < 0 ? lag + kPoints : lag;
      const Point value = signal_[place / kBlockPoints][place % kBlockPoints];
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
  TwistedTransform<Config> transform_;
  const Blocks<Config> signal_;
  const Blocks<Config> factor_;
  i64 filter_channel_ = -1;
};

}  // namespace structjit::kernels
