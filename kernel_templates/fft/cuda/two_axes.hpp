#pragma once

#include "fft/cuda/line_transform.hpp"
#include "fft/stft/bins.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/scan/mailbox.hpp"

namespace structjit::kernels {

/// Both axes of a batch of dense images, in one launch. A block transforms some rows or some
/// columns. The second axis of an image follows the first by `lag` images: late enough that it
/// seldom waits, and early enough to find its points in the L2 cache.
///
/// The rows come first, except in an irfft. Real rows are taken in pairs, as in real_callbacks.hpp.
template <class Config>
class TwoAxes {
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  using enum TransformKind;
  static constexpr TransformKind kKind = Config::kKind;
  static constexpr int kRadix = Config::kRadix;
  static constexpr int kHeight = Config::kHeight;
  static constexpr int kRowPoints = kKind <= ifft ? Config::kWidth : Config::kWidth / 2;
  static constexpr int kColumns = kKind <= ifft ? kRowPoints : kRowPoints + 1;
  static constexpr bool kRowsFirst = kKind != irfft;
  using Values = Point[kRadix];

  template <int kPoints, bool kInterleaved>
  struct Axis {
    using Real = typename Config::Real;
    static constexpr int kLength = kPoints;
    static constexpr int kRadix = Config::kRadix;
    static constexpr int kLines = Config::kThreads * kRadix / kPoints;
    static constexpr bool kInterleavedBefore = kInterleaved;
    static constexpr bool kInterleavedAfter = kInterleaved;
    static constexpr bool kDense = false;
  };
  using Rows = LineTransform<Axis<kRowPoints, false>>;
  using Columns = LineTransform<Axis<kHeight, true>>;

  static constexpr u32 kRowBlocks = kHeight / Rows::kLines;
  static constexpr u32 kColumnBlocks = (kColumns + Columns::kLines - 1) / Columns::kLines;
  static constexpr u32 kFirstBlocks = kRowsFirst ? kRowBlocks : kColumnBlocks;

 public:
  using Arguments = TwoAxesArguments;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kOccupancy = Config::kOccupancy;

  static void run(const Arguments& call) {
    const u32 ticket = Config::kFlags & 1 ? blockIdx.x : take_ticket(call.counters);
    const u32 step = ticket / (kRowBlocks + kColumnBlocks);
    const u32 place = ticket % (kRowBlocks + kColumnBlocks);
    const bool is_first = place < kFirstBlocks;
    // Before the first image this wraps round.
    const u32 image = is_first ? step : step - call.lag;
    if (image >= call.images) return;

    u32* finished = call.counters + 1 + image;
    if (is_first) {
      if constexpr (kRowsFirst) {
        transform_rows(call.input, call.between, image, place, call);
      } else {
        transform_columns(call.input, call.between, image, place, call);
      }
      __syncthreads();
      if (threadIdx.x == 0) increment_releasing(finished);
    } else {
      if constexpr ((Config::kFlags & 16) != 0 && kRowsFirst) {
        if (step + 1 < call.images && place - kFirstBlocks < kRowBlocks) {
          const Point* next =
              static_cast<const Point*>(call.input) +
              (i64{step + 1} * kRowBlocks + place - kFirstBlocks) * kThreads * kRadix;
          for (int i = 0; i < kRadix * sizeof(Point) / 128; ++i)
            prefetch_to_l2(next + (i * kThreads + threadIdx.x) * (128 / sizeof(Point)));
        }
      }
      // The count starts at -1, as the tickets do.
      while (threadIdx.x == 0 && load_acquiring(finished) != kFirstBlocks - 1) {
      }
      __syncthreads();
      if constexpr (kRowsFirst) {
        transform_columns(call.between, call.output, image, place - kFirstBlocks, call);
      } else {
        transform_rows(call.between, call.output, image, place - kFirstBlocks, call);
      }
    }
  }

 private:
  using Pair = Conditional<kSame<Real, float>, float2, double2>;

  /// With the parts swapped before and after, the transform is the inverse one.
  static Point directed(Point value) {
    return kKind == ifft || kKind == irfft ? Point(value.im, value.re) : value;
  }

  /// The input and the output stream through the cache, which keeps what lies between the axes.
  template <bool kIsFirst>
  static Point load(const Pair* from) {
    const Pair pair = Config::kFlags & (kIsFirst ? 2 : 8) ? __ldcs(from) : __ldcg(from);
    return {pair.x, pair.y};
  }

  template <bool kIsFirst>
  static void store(Pair* to, Point value, const Arguments& call) {
    if constexpr (kIsFirst) {
      __stcg(to, {value.re, value.im});
    } else {
      value = value * static_cast<Real>(call.scale);
      if (Config::kFlags & 4)
        __stcs(to, {value.re, value.im});
      else
        __stcg(to, {value.re, value.im});
    }
  }

  static void transform_rows(const void* input, void* output, u32 image, u32 block,
                             const Arguments& call) {
    constexpr int kStep = Rows::kThreadsInLine;
    const auto [line, thread] = Rows::before();
    const i64 row = i64{image} * kHeight + (block * Rows::kLines + line);
    const Pair* from =
        static_cast<const Pair*>(input) + row * (kKind == rfft ? kRowPoints : kColumns);
    Pair* to = static_cast<Pair*>(output) + row * (kKind == irfft ? kRowPoints : kColumns) + thread;
    const auto edge_scale = static_cast<Real>(call.edge_scale);

    Values values;
#pragma unroll
    for (int r = 0; r < kRadix; ++r) values[r] = load<kRowsFirst>(from + thread + r * kStep);
    if constexpr (kKind == irfft) {
      const Ramp<Real, kRowPoints, kRadix, 1, 1> twiddles(thread);
#pragma unroll
      for (int r = 0; r < kRadix; ++r) {
        Point mirrored = load<kRowsFirst>(from - thread + (kRowPoints - r * kStep));
        if (r == 0 && thread == 0) {
          values[r] = {values[r].re * edge_scale, 0};
          mirrored = {mirrored.re * edge_scale, 0};
        }
        values[r] = joined(values[r], mirrored, twiddles[r]);
      }
    }
    transform<Rows>(values);

    if constexpr (kKind == rfft) {
      const Ramp<Real, kRowPoints, kRadix, -1, 1> twiddles(thread);
      const auto mirror = Rows::mirror(values);
#pragma unroll
      for (int r = 0; r < kRadix; ++r) {
        auto [own, opposite] = separated(values[r], mirror(r), twiddles[r]);
        if (r == 0 && thread == 0) {
          own = {own.re * edge_scale, 0};
          store<kRowsFirst>(to + kRowPoints, {opposite.re * edge_scale / 2, 0}, call);
        }
        store<kRowsFirst>(to + r * kStep, own * Real{0.5}, call);
      }
    } else {
#pragma unroll
      for (int r = 0; r < kRadix; ++r) store<kRowsFirst>(to + r * kStep, values[r], call);
    }
  }

  static void transform_columns(const void* input, void* output, u32 image, u32 block,
                                const Arguments& call) {
    constexpr int kStep = Columns::kThreadsInLine * kColumns;
    const auto [line, thread] = Columns::before();
    const u32 column = block * Columns::kLines + line;
    const bool exists = kColumns % Columns::kLines == 0 || column < kColumns;
    const i64 first =
        i64{image} * kHeight * kColumns + (thread * kColumns + (exists ? column : kColumns - 1));

    Values values;
#pragma unroll
    for (int r = 0; r < kRadix; ++r)
      values[r] = load<!kRowsFirst>(static_cast<const Pair*>(input) + first + r * kStep);
    transform<Columns>(values);
    if (!exists) return;
#pragma unroll
    for (int r = 0; r < kRadix; ++r)
      store<!kRowsFirst>(static_cast<Pair*>(output) + first + r * kStep, values[r], call);
  }

  template <class Lines>
  static void transform(Values& values) {
#pragma unroll
    for (Point& value : values) value = directed(value);
    Lines().run(values, true);
#pragma unroll
    for (Point& value : values) value = directed(value);
  }
};

}  // namespace structjit::kernels
