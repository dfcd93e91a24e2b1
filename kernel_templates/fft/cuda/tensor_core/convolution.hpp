#pragma once

#include "fft/cuda/tensor_core/outer_transform.hpp"
#include "fft/cuda/tensor_core/tile_filter.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/ptx/wgmma.hpp"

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
  using Outer = OuterTransform<Config>;
  using Filter = TileFilter<Config>;
  static constexpr int kThreads = Exchange::kShape.threads();
  static constexpr int kCluster = Exchange::kCluster;
  static constexpr int kOccupancy = Config::kOccupancy;

  /// Samples are scaled to below 16. No value then grows past 2896 times that, which f16 holds.
  static constexpr int kPeakExponent = 3;
  static constexpr float kNormalisation = 1 / (Outer::kGain * Filter::kGain * Config::kPoints);

  /// Four signals are under way, so that a step needs one barrier: one is loaded, one goes through
  /// the outer transform, one through its tiles, and one back. In a lone block the second takes
  /// over the columns that the same warp has just read for the last.
  static void run(const Arguments& arguments) {
    const int worker = blockIdx.x / kCluster;
    const int count = arguments.share + (worker < arguments.longer ? 1 : 0);
    const i64 first = i64{worker} * arguments.share + smallest(worker, arguments.longer);
    const i64 batch = arguments.count.outer;
    SignalPlace loading = SignalPlace::of(first, batch);
    SignalPlace storing = loading;
    const Data* next = loading.start_in<Data>(arguments.input);
    Outer::prefetch(arguments, next);
    Filter::fetch_spectrum(arguments, loading.inner);

    const Outer outer;
    Filter filter;
    Exchange exchange;
    typename Outer::Samples samples;
    int peak_exponent = 0;
    float spectrum_scale = 0;
    // Of the signals that go through the outer transform, through their tiles, and back.
    float scales[3] = {};
    float next_energy = 0;
    Energies energies{};
    const auto start = [&](int signal) {
      if (signal < 0 || signal >= count) return;
      const int exponent = largest(peak_exponent - kPeakExponent, -126);
      next_energy =
          outer.forward(samples, power_of_two(-exponent), exchange, Exchange::unfiltered(signal));
      scales[0] = power_of_two(exponent);
    };
    const auto load = [&](int signal) {
      if (signal >= count) {
        samples = {};
        return;
      }
      Outer::load(arguments, next, samples);
      loading.advance(batch);
      next = loading.start_in<Data>(arguments.input);
      if (signal + 1 < count) Outer::prefetch(arguments, next);
    };
#pragma unroll 1
    for (int step = -2;; ++step) {
      if constexpr (kCluster > 1) {
        start(step + 1);
        load(step + 2);
      }
      if (step > 0) {
        energies.output =
            outer.inverse(arguments, storing, scales[2], Exchange::filtered(step - 1)) *
            (kNormalisation * kNormalisation);
        if (step == count) break;
        storing.advance(batch);
      }
      if constexpr (kCluster == 1) start(step + 1);
      if (step == 0 || (step > 0 && storing.outer == 0)) {
        spectrum_scale = filter.take_spectrum(arguments, storing.inner, exchange);
        energies.spectrum = filter.spectrum_energy();
        if (batch - storing.outer < count - step)
          Filter::fetch_spectrum(arguments, storing.inner + 1);
      }
      if constexpr (kCluster == 1) load(step + 2);
      if (step >= 0) {
        report(arguments, energies, first, step, count);
        const auto [strongest, energy] = filter.apply(exchange, step);
        energies.product = energy * (Outer::kEnergyGain * kNormalisation * kNormalisation);
        energies.strongest = strongest * strongest * (1 / Outer::kGain);
      }
      energies.input = next_energy;
      scales[2] = scales[1] * spectrum_scale * kNormalisation;
      scales[1] = scales[0];
      peak_exponent = exchange.finish_round(Outer::peak(samples));
    }
    report(arguments, energies, first, count, count);
  }

  /// Combines the lanes' parts, each sum in a quarter of the warp. The input and the spectrum are
  /// those of this step's signal, and the rest are of the one before.
  static void report(const Arguments& arguments, const Energies& own, i64 first, int step,
                     int count) {
    const auto halve = [](float low, float high, u32 bit) {
      const bool is_high = (lane_index() & bit) != 0;
      // Or the compiler would select an address, in local memory.
      fence_register(low);
      return (is_high ? high : low) + shuffle_xor(is_high ? low : high, bit);
    };
    float sum = halve(halve(own.input, own.product, 16), halve(own.spectrum, own.output, 16), 8);
#pragma unroll
    for (int bit = 4; bit > 0; bit /= 2) sum += shuffle_xor(sum, bit);
    const float strongest = __uint_as_float(warp_max(__float_as_uint(own.strongest)));
    constexpr int kWarps = kCluster * Exchange::kWarps;
    const u32 signal = step - lane_index() / 16;
    Energies* to = arguments.energies + (first + signal) * kWarps +
                   Exchange::rank() * Exchange::kWarps + Exchange::warp();
    if (signal < count && lane_index() % 8 == 0)
      reinterpret_cast<float*>(to)[lane_index() / 8] = sum;
    if (signal < count && lane_index() == 16) to->strongest = strongest;
  }
};

}  // namespace structjit::kernels
