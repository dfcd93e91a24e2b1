#pragma once

#include "fft/cuda/pass.hpp"

// Real signals modulo x^points - i: see ConvolutionArguments. Twisting a signal by a quarter turn
// over its length makes that an ordinary cyclic convolution. Lag t - points has -i times the place
// of lag t.
namespace structjit::kernels {

template <class Config, int kDirection>
using Twist = Ramp<typename Config::Real, Config::kPoints, Config::kRadix, kDirection, 2>;

template <class Config>
struct TwistedSource : PassEnd<Config> {
  using End = PassEnd<Config>;

  void read(typename End::Point (&values)[End::kCount], int first) const {
    typename End::Real samples[End::kCount];
    this->template signal<typename Config::Data>(this->arguments.from)
        .template with_best_access<false, End::kPoints>([&](auto from) {
#pragma unroll
          for (int r = 0; r < End::kCount; ++r) samples[r] = from.get(first + r * End::kStep);
        });
    const Twist<Config, 1> twist(first);
#pragma unroll
    for (int r = 0; r < End::kCount; ++r) values[r] = twist[r] * samples[r];
  }
};

template <class Config>
struct TapSource : PassEnd<Config> {
  using End = PassEnd<Config>;
  using Real = typename End::Real;

  void read(typename End::Point (&values)[End::kCount], int first) const {
    const Twist<Config, 1> twist(first);
#pragma unroll
    for (int r = 0; r < End::kCount; ++r) {
      const int lag = first + r * End::kStep;
      values[r] = twist[r] * typename End::Point(tap(lag), -tap(lag - End::kPoints));
    }
  }

 private:
  Real tap(int lag) const {
    const Taps& taps = this->arguments.taps;
    if (lag <= -this->arguments.lags_before || lag >= this->arguments.lags_after) return 0;
    const Real forward = this->template signal<typename Config::Data>(taps.forward)
                             .get(lag < 0 ? lag + taps.period : lag);
    if (lag == 0 && taps.drops_first_reversed) return forward;
    return forward + this->template signal<typename Config::Data>(taps.reversed)
                         .get(lag > 0 ? taps.period - lag : -lag);
  }
};

template <class Config>
struct UntwistedSink : PassEnd<Config> {
  using End = PassEnd<Config>;
  using Real = typename End::Real;
  using Data = typename Config::Data;

  void write(const typename End::Point (&values)[End::kCount], int first) const {
    const Twist<Config, -1> twist(first);
    Real results[End::kCount];
#pragma unroll
    for (int r = 0; r < End::kCount; ++r) {
      results[r] = finish((values[r] * twist[r]).re * this->scale(), first + r * End::kStep);
    }
    this->template signal<Data>(this->arguments.to)
        .template with_best_access<false, End::kPoints>([&](auto to) {
#pragma unroll
          for (int r = 0; r < End::kCount; ++r) to.set(first + r * End::kStep, results[r]);
        });
  }

 private:
  Real finish(Real x, int position) const {
    if constexpr (Config::kPass == ConvolutionPass::plain) return x;
    const Real below = erfc(x * static_cast<Real>(-0.70710678118654752440)) / 2;
    if constexpr (Config::kPass == ConvolutionPass::gelu) return x * below;
    const Real density = exp(-x * x / 2) * static_cast<Real>(0.39894228040143267794);
    return this->template signal<Data>(this->arguments.other).get(position) * (below + x * density);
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
