#pragma once

#include "fft/cuda/tensor_core/outer_transform.hpp"
#include "fft/cuda/tensor_core/tile_filter.hpp"
#include "kit/cuda/entry.hpp"

// A 16-bit convolution as products of small DFT matrices on the tensor cores: the Monarch
// decomposition of FlashFFTConv (Fu, Kumbong, Nguyen and Ré), here modulo x^points - i.
//
// Operands are f16 even for bf16 data, since that has three more bits. Each signal and each
// spectrum is scaled by a power of two of its own, so that its range does not matter.
namespace structjit::kernels {

template <class Config>
struct TensorCoreConvolution {
  using Arguments = ArgumentsOf<Config, TensorCoreArguments>;
  using Exchange = TileExchange<Config>;
  using Outer = OuterTransform<Config>;
  using Filter = TileFilter<Config>;
  static constexpr int kThreads = Exchange::kShape.threads();
  static constexpr int kCluster = Exchange::kCluster;
  static constexpr int kOccupancy = Config::kOccupancy;

  /// Samples are scaled to below 16. No value then grows past 2896 times that, which f16 holds.
  static constexpr int kPeakExponent = 3;
  static constexpr float kNormalisation = 1 / (Outer::kGain * Filter::kGain * Config::kPoints);

  struct Cursor {
    i64 outer;
    i64 inner;

    void advance(i64 batch) {
      if (++outer < batch) return;
      outer = 0;
      ++inner;
    }
  };

  /// Four signals are under way, so that a step needs one barrier: one is loaded, one goes through
  /// the outer transform, one through its tiles, and one back. The second takes over the columns
  /// that the same warp has just read for the last.
  static void run(const Arguments& arguments) {
    const int worker = blockIdx.x / kCluster;
    const int count = arguments.share + (worker < arguments.longer ? 1 : 0);
    const i64 first = i64{worker} * arguments.share + smallest(worker, arguments.longer);
    const i64 batch = arguments.count.outer;
    const i64 channel = first / batch;
    Cursor loading{first - channel * batch, channel};
    Cursor storing = loading;
    const auto* next = Outer::start_of(arguments.input, loading.outer, loading.inner);
    Outer::prefetch(arguments, next);
    Filter::fetch_spectrum(arguments, channel);

    const Outer outer;
    Filter filter;
    Exchange exchange;
    typename Outer::Samples samples;
    int peak_exponent = 0;
    float spectrum_scale = 0;
    // Of the signals that go through the outer transform, through their tiles, and back.
    float scales[3] = {};
    const auto start = [&](int signal) {
      if (signal >= 0 && signal < count) {
        const int exponent = largest(peak_exponent - kPeakExponent, -126);
        outer.forward(samples, power_of_two(-exponent), exchange, Exchange::unfiltered(signal));
        scales[0] = power_of_two(exponent);
      }
    };
    const auto load = [&](int signal) {
      if (signal >= count) {
        samples = {};
        return;
      }
      Outer::load(arguments, next, samples);
      loading.advance(batch);
      next = Outer::start_of(arguments.input, loading.outer, loading.inner);
      if (signal + 1 < count) Outer::prefetch(arguments, next);
    };
#pragma unroll 1
    for (int step = -2;; ++step) {
      if constexpr (kCluster > 1) {
        start(step + 1);
        load(step + 2);
      }
      if (step > 0) {
        outer.inverse(arguments, storing.outer, storing.inner, scales[2],
                      Exchange::filtered(step - 1));
        if (step == count) return;
        storing.advance(batch);
      }
      if constexpr (kCluster == 1) start(step + 1);
      if (step == 0 || (step > 0 && storing.outer == 0)) {
        spectrum_scale = filter.take_spectrum(arguments, storing.inner, exchange);
        if (batch - storing.outer < count - step)
          Filter::fetch_spectrum(arguments, storing.inner + 1);
      }
      if constexpr (kCluster == 1) load(step + 2);
      if (step >= 0) filter.apply(exchange, step);
      scales[2] = scales[1] * spectrum_scale * kNormalisation;
      scales[1] = scales[0];
      peak_exponent = exchange.finish_round(Outer::peak(samples));
    }
  }
};

}  // namespace structjit::kernels
