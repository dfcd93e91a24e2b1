#pragma once

#include "fft/cuda/tensor_core/outer_transform.hpp"
#include "fft/cuda/tensor_core/tile_filter.hpp"
#include "kit/cuda/entry.hpp"

// A 16-bit convolution as products of small DFT matrices on the tensor cores: the Monarch
// decomposition of FlashFFTConv (Fu, Kumbong, Nguyen and Ré), here modulo x^points - i.
//
// Operands are f16 even for bf16 data, since that has three more bits. Each signal and each spectrum
// is scaled by a power of two of its own, so that its range does not matter.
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
  /// the outer transform, one through its tiles, and one back. The second takes over the columns that
  /// the same warp has just read for the last.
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
    typename Outer::Samples samples;
    float spectrum_scale = 0;
    float tile_scale = 0;
    float output_scale = 0;
    // A block's shared memory can be written only once it runs.
    if constexpr (kCluster > 1) Exchange::synchronise();
#pragma unroll 1
    for (int step = -2;; ++step) {
      if (step > 0) {
        outer.inverse(arguments, storing.outer, storing.inner, output_scale,
                      Exchange::buffer(step - 1));
        if (step == count) return;
        storing.advance(batch);
      }
      output_scale = tile_scale;
      if (step >= -1 && step + 1 < count) {
        const int exponent =
            largest(Exchange::peak_exponent((step + 1) & 1) - 127 - kPeakExponent, -126);
        outer.forward(samples, power_of_two(-exponent), Exchange::buffer(step + 1));
        tile_scale = power_of_two(exponent);
      }
      if (step == 0 || (step > 0 && storing.outer == 0)) {
        spectrum_scale = filter.take_spectrum(arguments, storing.inner);
        if (batch - storing.outer < count - step)
          Filter::fetch_spectrum(arguments, storing.inner + 1);
      }
      output_scale = output_scale * spectrum_scale * kNormalisation;
      const bool loads = step + 2 < count;
      if (loads) {
        Outer::load(arguments, next, samples);
        loading.advance(batch);
        next = Outer::start_of(arguments.input, loading.outer, loading.inner);
        if (step + 3 < count) Outer::prefetch(arguments, next);
      }
      if (step >= 0) filter.apply(Exchange::buffer(step));
      if (loads) Exchange::publish_peak(step & 1, Outer::peak(samples));
      Exchange::synchronise();
    }
  }
};

}  // namespace structjit::kernels
