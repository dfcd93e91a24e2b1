#pragma once

#include "fft/cpu/batch_vectorized.hpp"
#include "fft/stft/bins.hpp"

namespace structjit::kernels {

/// The one-sided spectra of a real signal's frames, one frame in each lane. Their samples are taken
/// in pairs, as complex points. The table has exp(-2 pi i j / size), for the even j and then for
/// every j up to size / 4.
template <class Config>
class Stft {
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  static constexpr int kLanes = Config::kLanes;
  using Part = Vector<Real, kLanes>;
  using Value = Complex<Part>;
  using Element = Conditional<Config::kOutput == StftOutput::complex, Point, Real>;

 public:
  using Arguments = Workers<StftArguments>;

  static void run(const Arguments& workers, i64 worker) {
    const StftArguments call = workers.call;
    const Framing& framing = call.framing;
    const int points = framing.size / 2;
    const i64 array = stft_array_size(framing.size);
    const auto* roots = static_cast<const Point*>(workers.tables);
    Value* data = static_cast<Value*>(workers.memory) + worker * kStftArrays * array;
    auto* padded = reinterpret_cast<Real*>(data + 2 * array);
    auto* window = reinterpret_cast<Real*>(data + 3 * array);
    // It also takes out the factor of 2 that `separated` leaves.
    const auto gain = static_cast<Real>(call.scale / 2);
    for (int t = 0; t < framing.size; ++t) window[t] = framing.weight<Real>(t) * gain;

    const i64 groups = (framing.frames + kLanes - 1) / kLanes;
    const i64 end = call.signals * groups * (worker + 1) / workers.count;
    for (i64 group = call.signals * groups * worker / workers.count; group < end; ++group) {
      const i64 signal = group / groups;
      const i64 first = group % groups * kLanes;
      const SignalCount count{1, smallest<i64>(framing.frames - first, kLanes)};
      auto* samples = reinterpret_cast<Part*>(data);
      SignalGroup<Real, kLanes>(frames_of(call, signal, first, count.inner, padded), count, 0)
          .read(samples);
      for (int t = 0; t < framing.size; ++t) samples[t] *= window[t];

      Value* bins = StripTransform<Real, kLanes>(points, roots)(data, data + array);
      separate(bins, points, roots + points, static_cast<Real>(call.edge_scale));

      Signals spectra = call.spectra;
      spectra.data = &Signal<Element>(call.spectra, {signal, first})[0];
      const SignalGroup<Element, kLanes> results(spectra, count, 0);
      if constexpr (Config::kOutput == StftOutput::complex) {
        results.write(bins);
      } else {
        detect(bins, points + 1, reinterpret_cast<Part*>(padded));
        results.write(reinterpret_cast<Part*>(padded));
      }
    }
  }

 private:
  /// Where they lie in the signal, or else a copy in `padded`.
  static Signals frames_of(const StftArguments& call, i64 signal, i64 first, i64 count,
                           Real* padded) {
    const Framing& framing = call.framing;
    Real* samples = static_cast<Real*>(call.samples.data) + signal * call.samples.outer_stride;
    const i64 stride = call.samples.stride;
    if (framing.is_interior(first, count)) {
      return {samples + framing.start_of(first) * stride, 0, framing.hop * stride, stride,
              framing.size};
    }
    // Frames that overlap in the signal do so in the copy too.
    const i64 pitch = smallest<i64>(framing.hop, framing.size);
    for (i64 frame = 0; frame < count; ++frame) {
#pragma clang loop vectorize(disable) unroll(disable)
      for (i64 place = frame == 0 ? 0 : framing.size - pitch; place < framing.size; ++place) {
        const i64 t = framing.sample_at(framing.start_of(first + frame) + place);
        padded[frame * pitch + place] = t < 0 ? 0 : samples[t * stride];
      }
    }
    return {padded, 0, pitch, 1, framing.size};
  }

  static void separate(Value* bins, int points, const Point* twiddles, Real edge_scale) {
    bins[points] = bins[0];
    for (int k = 0; 2 * k <= points; ++k) {
      const auto [low, high] = separated(bins[k], bins[points - k], broadcast<Value>(twiddles[k]));
      bins[k] = low;
      bins[points - k] = high;
    }
    bins[0] = scaled(bins[0], edge_scale);
    bins[points] = scaled(bins[points], edge_scale);
  }

  static void detect(const Value* __restrict bins, int count, Part* __restrict to) {
    for (int k = 0; k < count; ++k) {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane)
        to[k][lane] = detected(Config::kOutput, get_lane(bins[k], lane));
    }
  }
};

}  // namespace structjit::kernels
