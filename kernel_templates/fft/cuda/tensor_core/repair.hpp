#pragma once

#include "fft/cuda/line_transform.hpp"
#include "fft/cuda/tensor_core/signals.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/ptx/memory.hpp"

// The rounding to f16 is relative to a signal and its filter, and not to their result. Where most
// of that cancels, as under a high-pass filter of an offset, this kernel convolves again in
// float32.
namespace structjit::kernels {

template <class Config>
class ConvolutionRepair {
  using Line = LineTransform<Config>;
  using Data = typename Config::Data;
  using Point = Complex<float>;
  static constexpr TensorCoreShape kShape{Config::kPoints};
  static constexpr int kRadix = Config::kRadix;
  /// A signal that is longer than a line takes its frequencies one residue at a time.
  static constexpr int kPieces = Config::kPoints / Config::kLength;

 public:
  using Arguments = ArgumentsOf<Config, TensorCoreArguments>;
  static constexpr int kThreads = Line::kThreads;
  static constexpr int kOccupancy = Config::kOccupancy;

  /// The signals of a channel tend to fail together, so adjacent ones go to different blocks.
  static void run(const Arguments& arguments) {
    __shared__ bool marks[kThreads];
    const i64 signals = arguments.count.total();
    for (i64 first = blockIdx.x; first < signals; first += i64{gridDim.x} * kThreads) {
      const auto number = [&](int i) { return first + i64{gridDim.x} * i; };
      const bool mark =
          number(threadIdx.x) < signals && needs_repair(arguments, number(threadIdx.x));
      marks[threadIdx.x] = mark;
      if (__syncthreads_or(mark) == 0) continue;
      for (int i = 0; i < kThreads && number(i) < signals; ++i) {
        if (marks[i]) convolve(arguments, SignalPlace::of(number(i), arguments.count.outer));
      }
      __syncthreads();
    }
  }

 private:
  /// The roundings before the filter add noise in proportion to the signal's energy and the
  /// filter's mean gain, and those after it in proportion to their product's energy. Half of it
  /// falls in the imaginary parts, which are dropped. A NaN needs no repair.
  static bool needs_repair(const Arguments& arguments, i64 number) {
    constexpr float kNoise = 4e-7F;  // As on random data.
    constexpr float kLeakage = kSame<Data, Half> ? 0.25F : 0.0625F;
    // It is only an estimate, so these are well inside the bounds of 2e-3 and 1.5e-2.
    constexpr float kLimit = kSame<Data, Half> ? 1.2e-3F : 4e-3F;
    constexpr int kWarps = kShape.warps() * kShape.cluster();
    Energies sum{};
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const Energies part = arguments.energies[number * kWarps + warp];
      sum = {sum.input + part.input, sum.spectrum + part.spectrum, sum.product + part.product,
             sum.output + part.output, fmaxf(sum.strongest, part.strongest)};
    }
    // A tone's noise is in a few frequencies, where the filter may have its peak, of 1 to 2.
    const float before = sum.input * sum.spectrum + sum.strongest * kLeakage;
    const float in_all = kNoise / 2 * (before / Config::kPoints + sum.product);
    return in_all * arguments.output.length / Config::kPoints > kLimit * kLimit * sum.output;
  }

  /// A thread adds up its own samples in shared memory, behind the line.
  static void convolve(const Arguments& arguments, SignalPlace place) {
    constexpr int kAtOnce = 8;
    float* sums = shared_pointer<float>(dynamic_shared() + Config::kLineBytes) + threadIdx.x;
    const Line line;
#pragma unroll 1
    for (int residue = 0; residue < kPieces; ++residue) {
      // In half turns for each sample.
      const float angle = (residue - 0.25F) * (-2.0F / Config::kPoints);
      const Powers<float, kRadix> twist(angle * kThreads);
      const Point own_twist = phase(angle * threadIdx.x);
      Point values[kRadix];
      fold(arguments, place, angle, values);
      twist.template apply<true>(values, own_twist);
      line.run(values, false);
      filter(arguments, place, residue, values);
      line.run(values, false);
      twist.template apply<true>(values, own_twist * Point(1.0F / Config::kPoints));
#pragma unroll 1
      for (int piece = 0; piece < kPieces; ++piece) {
        const Point turn = piece_twist(angle, piece);
#pragma unroll
        for (int r = 0; r < kRadix; ++r) {
          float& sum = sums[piece * Config::kLength + r * kThreads];
          sum = (residue == 0 ? 0 : sum) + (values[r] * turn).re;
        }
      }
    }
#pragma unroll 1
    for (int first = 0; first < arguments.output.length; first += kAtOnce * kThreads) {
      store_results<Config, kAtOnce>(
          arguments, place, first + threadIdx.x, [](int i) { return i * kThreads; },
          [&](int i) { return sums[first + i * kThreads]; });
    }
  }

  static Point piece_twist(float angle, int piece) {
    return kPieces == 1 ? Point(1) : phase(angle * (piece * Config::kLength));
  }

  static void fold(const Arguments& arguments, SignalPlace place, float angle,
                   Point (&values)[kRadix]) {
    const Signals& input = arguments.input;
#pragma unroll
    for (Point& value : values) value = Point(0);
#pragma unroll 1
    for (int piece = 0; piece < kPieces; ++piece) {
      const int first = piece * Config::kLength + threadIdx.x;
      const Data* from = place.start_in<Data>(input) + first * input.stride;
      Data samples[kRadix];
#pragma unroll
      for (int r = 0; r < kRadix; ++r)
        samples[r] =
            first + r * kThreads < input.length ? from[r * kThreads * input.stride] : Data{};
      const Point turn = piece_twist(angle, piece);
#pragma unroll
      for (int r = 0; r < kRadix; ++r) {
        const float sample = widen(samples[r]);
        values[r] = values[r] + Point(turn.re * sample, turn.im * sample);
      }
    }
  }

  /// It leaves the conjugates, whose transform has the real parts of the inverse one.
  static void filter(const Arguments& arguments, SignalPlace place, int residue,
                     Point (&values)[kRadix]) {
    const float skip = skip_of<Data>(arguments.skip, place.inner);
    const Point* spectrum = static_cast<const Point*>(arguments.spectrum.data) +
                            place.inner * arguments.spectrum.inner_stride + residue +
                            threadIdx.x * kPieces;
#pragma unroll
    for (int r = 0; r < kRadix; ++r) {
      const Point factor = spectrum[r * kThreads * kPieces];
      values[r] = conjugate(values[r] *
                            Point(factor.re + skip, arguments.adjoint ? -factor.im : factor.im));
    }
  }
};

}  // namespace structjit::kernels
