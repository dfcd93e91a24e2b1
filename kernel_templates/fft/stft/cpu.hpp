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

    const SignalCount count{call.signals, framing.frames};
    const i64 groups = (count.total() + kLanes - 1) / kLanes;
    const i64 end = groups * (worker + 1) / workers.count;
    for (i64 group = groups * worker / workers.count; group < end; ++group) {
      auto* samples = reinterpret_cast<Part*>(data);
      frames_from(call, group * kLanes, padded).read(samples);
      for (int t = 0; t < framing.size; ++t) samples[t] *= window[t];

      Value* bins = StripTransform<Real, kLanes>(points, roots)(data, data + array);
      separate(bins, points, roots + points, static_cast<Real>(call.edge_scale));

      const SignalGroup<Element, kLanes> results(call.spectra, count, group * kLanes);
      if constexpr (Config::kOutput == StftOutput::complex) {
        results.write(bins);
      } else {
        detect(bins, points + 1, reinterpret_cast<Part*>(padded));
        results.write(reinterpret_cast<Part*>(padded));
      }
    }
  }

 private:
  static Real* samples_of(const StftArguments& call, i64 signal) {
    return static_cast<Real*>(call.samples.data) + signal * call.samples.outer_stride;
  }

  /// The frames are numbered through all the signals, so that short signals fill the lanes too.
  static SignalGroup<Real, kLanes> frames_from(const StftArguments& call, i64 first, Real* padded) {
    const Framing& framing = call.framing;
    i64 signal = first / framing.frames;
    i64 frame = first % framing.frames;
    if (frame + kLanes <= framing.frames && framing.is_interior(frame, kLanes)) {
      const i64 stride = call.samples.stride;
      const Signals frames{samples_of(call, signal) + framing.start_of(frame) * stride, 0,
                           framing.hop * stride, stride, framing.size};
      return {frames, {1, kLanes}, 0};
    }
    Real* start = nullptr;
    const auto next_start = [&] {
      if (signal == call.signals) return start;
      Real* samples = samples_of(call, signal);
      if (call.samples.stride == 1 && framing.is_interior(frame, 1)) {
        start = samples + framing.start_of(frame);
      } else {
        copy_frame(framing, frame, samples, call.samples.stride, start = padded);
        padded += framing.size;
      }
      if (++frame == framing.frames) {
        frame = 0;
        ++signal;
      }
      return start;
    };
    return {framing.size, kLanes * framing.hop, next_start};
  }

  static void copy_frame(const Framing& framing, i64 frame, const Real* __restrict samples,
                         i64 stride, Real* __restrict to) {
    const i64 start = framing.start_of(frame);
    const i64 begin = smallest<i64>(largest<i64>(-start, 0), framing.size);
    const i64 end = smallest<i64>(largest(framing.length - start, begin), framing.size);
    const auto pad = [&](i64 from, i64 until) {
#pragma clang loop vectorize(disable) unroll(disable)
      for (i64 place = from; place < until; ++place) {
        const i64 t = framing.sample_at(start + place);
        to[place] = t < 0 ? 0 : samples[t * stride];
      }
    };
    pad(0, begin);
    for (i64 place = begin; place < end; ++place) to[place] = samples[(start + place) * stride];
    pad(end, framing.size);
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
