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
    const int count = kept(arguments.share + (worker < arguments.longer ? 1 : 0));
    const i64 first = i64{worker} * arguments.share + smallest(worker, arguments.longer);
    const i64 batch = arguments.count.outer;
    SignalCursor<const Data> loading(arguments.input, SignalPlace::of(first, batch));
    SignalCursor<Data> storing(arguments.output, loading.place);
    const int first_sample = kept(Exchange::first_sample());
    const Loader loader;
    loader.fetch(arguments, loading.data, first_sample);
    Filter::fetch_spectrum(arguments, loading.place.inner);
    cp_async_commit();

    const Outer outer;
    Filter filter;
    Exchange exchange;
    EnergyLog<Config> log(arguments, first);
    typename Loader::Samples samples;
    cp_async_wait<0>();
    loader.take(samples);
    int peak_exponent = exchange.finish_round(samples.peak());

    float spectrum_scale = 0;
    // Of the signal whose tiles are filtered next, and then of the one that goes back next.
    float input_scale = 0;
    float input_energy = 0;
    float output_scale = 0;
    Energies energies{};
#pragma unroll 1
    for (int step = -1;; ++step) {
      if (step + 2 < count) {
        loading.advance(arguments.input, batch, arguments.input_wrap);
        loader.fetch(arguments, loading.data, first_sample);
      }
      cp_async_commit();
      if (step > 0) {
        energies.output = outer.inverse(arguments, storing, first_sample, output_scale,
                                        Exchange::filtered(step - 1)) *
                          (kNormalisation * kNormalisation);
        if (step == count) break;
        storing.advance(arguments.output, batch, arguments.output_wrap);
      }
      log.write_if(step > 0, energies);
      energies.input = input_energy;
      output_scale = input_scale;
      // After the last signal this transforms it again, which costs less than a branch.
      const int exponent = largest(peak_exponent - kPeakExponent, -126);
      input_energy =
          outer.forward(samples, power_of_two(-exponent), exchange, Exchange::unfiltered(step + 1));
      input_scale = power_of_two(exponent);
      if (step >= 0) {
        if (step == 0 || storing.place.outer == 0) {
          cp_async_wait<1>();
          spectrum_scale = filter.take_spectrum(arguments, storing.place.inner, exchange);
          energies.spectrum = filter.spectrum_energy();
          if (batch - storing.place.outer < count - step)
            Filter::fetch_spectrum(arguments, storing.place.inner + 1);
        }
        output_scale = output_scale * spectrum_scale * kNormalisation;
        const auto [strongest, energy] = filter.apply(exchange, step);
        energies.product = energy * (Outer::kEnergyGain * kNormalisation * kNormalisation);
        energies.strongest = strongest * strongest * (1 / Outer::kGain);
      }
      // A spectrum has a group of its own, so that it may take another step.
      cp_async_commit();
      cp_async_wait<1>();
      loader.take(samples);
      peak_exponent = exchange.finish_round(samples.peak());
    }
    log.write_if(true, energies);
    Exchange::leave();
  }
};

}  // namespace structjit::kernels
