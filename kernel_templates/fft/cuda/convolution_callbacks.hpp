#pragma once

#include "fft/cuda/activation.hpp"
#include "fft/cuda/pass.hpp"

// Real signals modulo x^points - i: see ConvolutionArguments. Twisting a signal by a quarter turn
// over its length makes that an ordinary cyclic convolution. Lag t - points has -i times the place
// of lag t.
namespace structjit::kernels {

template <class Config, int kDirection>
using Twist = Ramp<typename Config::Real, Config::kPoints, Config::kRadix, kDirection, 2>;

template <class Config>
struct TwistedSource : PassCallback<Config> {
  using Callback = PassCallback<Config>;
  static constexpr bool kLeavesTwist = Config::kStage == Stage::whole;

  void read(typename Callback::Point (&values)[Callback::kCount], int first) const {
    typename Callback::Real samples[Callback::kCount];
    this->template signal<typename Config::Data>(this->arguments.from)
        .template with_best_access<false, Callback::kPoints>([&](auto from) {
#pragma unroll
          for (int r = 0; r < Callback::kCount; ++r)
            samples[r] = from.get(first + r * Callback::kStep);
        });
    const Twist<Config, 1> twist(first);
#pragma unroll
    for (int r = 0; r < Callback::kCount; ++r)
      values[r] = kLeavesTwist ? typename Callback::Point(samples[r], 0) : twist[r] * samples[r];
  }
};

template <class Config>
struct TapSource : PassCallback<Config> {
  using Callback = PassCallback<Config>;
  using Real = typename Callback::Real;
  using Data = typename Config::Data;

  void read(typename Callback::Point (&values)[Callback::kCount], int first) const {
    const PassArguments& arguments = this->arguments;
    const Taps& taps = arguments.taps;
    Real after[Callback::kCount] = {};
    Real before[Callback::kCount] = {};
    const int earliest = 1 - arguments.lags_before;
    const int latest = arguments.lags_after - 1;
    const int wrapped = first - Callback::kPoints;
    add_taps<1>(after, taps.forward, first, max(earliest, 0), latest);
    add_taps<1>(before, taps.forward, taps.period + wrapped, taps.period + earliest, taps.period);
    add_taps<-1>(after, taps.reversed, taps.period - first, taps.period - latest, taps.period - 1);
    add_taps<-1>(before, taps.reversed, -wrapped, 1, -earliest);
    if (first == 0 && earliest <= 0 && latest >= 0 && !taps.drops_first_reversed)
      after[0] += this->template signal<Data>(taps.reversed).get(0);

    const Twist<Config, 1> twist(first);
#pragma unroll
    for (int r = 0; r < Callback::kCount; ++r)
      values[r] = twist[r] * typename Callback::Point(after[r], -before[r]);
  }

 private:
  /// Adds the taps from position `start` on, in kDirection, that lie from `lowest` to `highest`.
  /// No branch lies between their loads, each of which would then wait for the one before.
  template <int kDirection>
  void add_taps(Real (&sums)[Callback::kCount], const Signals& all, int start, int lowest,
                int highest) const {
    const Signal<Data> taps = this->template signal<Data>(all);
    highest = min(highest, taps.length - 1);
    if (highest < lowest) return;
    Real loaded[Callback::kCount];
#pragma unroll
    for (int r = 0; r < Callback::kCount; ++r) {
      const int position = start + kDirection * r * Callback::kStep;
      loaded[r] = widen(taps.data[clamp(position, lowest, highest) * taps.stride]);
      if (position < lowest || position > highest) loaded[r] = 0;
    }
#pragma unroll
    for (int r = 0; r < Callback::kCount; ++r) sums[r] += loaded[r];
  }
};

template <class Config>
struct UntwistedSink : PassCallback<Config> {
  using Callback = PassCallback<Config>;
  using Real = typename Callback::Real;
  using Data = typename Config::Data;
  static constexpr bool kHasFactor = Config::kStage == Stage::whole;

  /// What the twists of a thread's values have in common, and the scale.
  typename Callback::Point factor(int first) const {
    return Twist<Config, -1>(first)[0] * this->scale();
  }

  void write(const typename Callback::Point (&values)[Callback::kCount], int first) const {
    constexpr Roots<Callback::kCount, -1, 2 * Callback::kCount> kSteps;
    const typename Callback::Point common = factor(first);
    Real results[Callback::kCount];
#pragma unroll
    for (int r = 0; r < Callback::kCount; ++r) {
      const typename Callback::Point value = kHasFactor ? values[r] : values[r] * common;
      results[r] = finish(r == 0 ? value.re : (value * kSteps.template at<Real>(r)).re,
                          first + r * Callback::kStep);
    }
    if constexpr (kHasEpilogue<Config>) {
      const auto& all = static_cast<const WithEpilogue<PassArguments>&>(this->arguments);
      const u32 row = this->number.outer * all.count.inner + this->number.inner;
#pragma unroll
      for (int r = 0; r < Callback::kCount; ++r) {
        const int position = first + r * Callback::kStep;
        if (r % 8 == 0 && is_past_epilogue<Config>(all, row, position)) break;
        results[r] = apply_epilogue<Config>(all, results[r], row, position);
      }
    }
    this->template signal<Data>(this->arguments.to)
        .template with_best_access<false, Callback::kPoints>([&](auto to) {
#pragma unroll
          for (int r = 0; r < Callback::kCount; ++r)
            to.set(first + r * Callback::kStep, results[r]);
        });
  }

 private:
  Real finish(Real x, int position) const {
    return activate<Config::kPass>(
        x, [&] { return this->template signal<Data>(this->arguments.other).get(position); });
  }
};

/// `from` holds each channel's correlations, still twisted. A thread adds those of the lags that
/// one position of the taps serves.
template <class Config>
struct TapGradients {
  using Arguments = PassArguments;
  using Real = typename Config::Real;
  static constexpr int kThreads = kElementwiseThreads;

  static void run(const Arguments& arguments) {
    const u32 blocks_in_channel = gridDim.x / arguments.count.inner;
    const SignalNumber channel{0, blockIdx.x / blocks_in_channel, true};
    const int position = blockIdx.x % blocks_in_channel * kThreads + threadIdx.x;
    const Signal<Complex<Real>, Access::dense> correlations(arguments.from, channel);
    const auto at = [&](int lag) -> Real {
      if (lag <= -arguments.lags_before || lag >= arguments.lags_after) return 0;
      const int place = lag < 0 ? lag + correlations.length : lag;
      const Complex<Real> value =
          correlations.get(place) * phase(Real{-0.5} * place / correlations.length);
      return lag < 0 ? -value.im : value.re;
    };

    const Taps& taps = arguments.taps;
    const bool is_used = position < taps.period;
    const bool is_dropped = position == 0 && taps.drops_first_reversed;
    using Gradient = Signal<typename Config::Taps>;
    Gradient(taps.forward, channel)
        .set(position, is_used ? at(position) + at(position - taps.period) : 0);
    Gradient(taps.reversed, channel)
        .set(position, is_used && !is_dropped ? at(-position) + at(taps.period - position) : 0);
    const Channels& skip = arguments.skip;
    if (position == 0 && skip.data != nullptr) {
      write_element<typename Config::Data>(skip.data, channel.inner * skip.stride, skip.wide,
                                           at(0));
    }
  }
};

}  // namespace structjit::kernels
