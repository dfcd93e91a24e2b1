#pragma once

#include "fft/cuda/tensor_core/energy_log.hpp"
#include "fft/cuda/tensor_core/outer_transform.hpp"
#include "fft/cuda/tensor_core/tile_filter.hpp"
#include "kit/cuda/entry.hpp"

// A 16-bit convolution as products of small DFT matrices on the tensor cores: the Monarch
// decomposition of FlashFFTConv (Fu, Kumbong, Nguyen and Ré), here modulo x^points - i.
//
// Operands are f16 even for bf16 data, since that has three more bits. Each signal and each
// spectrum is scaled by a power of two of its own, so that its range does not matter.
// ConvolutionRepair runs next, and makes up for cancellation.
namespace structjit::kernels {

template <class Config>
struct TensorCoreConvolution {
  using Arguments = ArgumentsOf<Config, TensorCoreArguments>;
  using Data = typename Config::Data;
  using Exchange = TileExchange<Config>;
  using Loader = SampleLoader<Config>;
  using Outer = OuterTransform<Config>;
  using Filter = TileFilter<Config>;
  static constexpr int kThreads = Exchange::kShape.threads();
  static constexpr int kCluster = Exchange::kCluster;
  static constexpr int kOccupancy = Config::kOccupancy;

  /// Samples are scaled to below 16. No value then grows past 2896 times that, which f16 holds.
  static constexpr int kPeakExponent = 3;
  static constexpr float kNormalisation = 1 / (Outer::kGain * Filter::kGain * Config::kPoints);

  /// Four signals are under way, so that a step needs one barrier: one is fetched, one goes through
  /// the outer transform, one through its tiles, and one back. In a lone block the second takes
  /// over the columns that the same warp has just read for the last.
  static void run(const Arguments& arguments) {
    const int worker = blockIdx.x / kCluster;
    const int count = arguments.share + (worker < arguments.longer ? 1 : 0);
    const i64 first = i64{worker} * arguments.share + smallest(worker, arguments.longer);
    const i64 batch = arguments.count.outer;
    SignalPlace loading = SignalPlace::of(first, batch);
    SignalPlace storing = loading;
    Filter::fetch_spectrum(arguments, loading.inner);

    const Outer outer;
    Filter filter;
    Exchange exchange;
    EnergyLog<Config> log(arguments, first, count);
    typename Loader::Samples samples;
    int peak_exponent = 0;
    float spectrum_scale = 0;
    // Of the signals that go through the outer transform, through their tiles, and back.
    float scales[3] = {};
    float next_energy = 0;
    Energies energies{};
#pragma unroll 1
    for (int step = -2;; ++step) {
      if (step + 2 < count) {
        Loader::fetch(arguments, loading.start_in<Data>(arguments.input));
        loading.advance(batch);
      }
      if (step > 0) {
        energies.output =
            outer.inverse(arguments, storing, scales[2], Exchange::filtered(step - 1)) *
            (kNormalisation * kNormalisation);
        if (step == count) break;
        storing.advance(batch);
      }
      if (step >= -1 && step + 1 < count) {
        const int exponent = largest(peak_exponent - kPeakExponent, -126);
        next_energy = outer.forward(samples, power_of_two(-exponent), exchange,
                                    Exchange::unfiltered(step + 1));
        scales[0] = power_of_two(exponent);
      }
      cp_async_commit();
      if (step == 0 || (step > 0 && storing.outer == 0)) {
        cp_async_wait<1>();
        spectrum_scale = filter.take_spectrum(arguments, storing.inner, exchange);
        energies.spectrum = filter.spectrum_energy();
        if (batch - storing.outer < count - step)
          Filter::fetch_spectrum(arguments, storing.inner + 1);
      }
      // The spectrum has a group of its own, so that it may take another step.
      cp_async_commit();
      if (step >= 0) {
        log.write(energies, step);
        const auto [strongest, energy] = filter.apply(exchange, step);
        energies.product = energy * (Outer::kEnergyGain * kNormalisation * kNormalisation);
        energies.strongest = strongest * strongest * (1 / Outer::kGain);
      }
      energies.input = next_energy;
      scales[2] = scales[1] * spectrum_scale * kNormalisation;
      scales[1] = scales[0];
      cp_async_wait<1>();
      Loader::take(samples);
      peak_exponent = exchange.finish_round(samples.peak());
    }
    log.write(energies, count);
  }
};

}  // namespace structjit::kernels
