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
/// The first axis writes to the output, and the second works there in place. The rows come first,
/// except in an irfft. Real rows are taken in pairs, as in real_callbacks.hpp.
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
  static constexpr int kOutputPitch = kKind == irfft ? kRowPoints : kColumns;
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
    const u32 ticket = take_ticket(call.counters);
    const u32 step = ticket / (kRowBlocks + kColumnBlocks);
    const u32 place = ticket % (kRowBlocks + kColumnBlocks);
    const bool is_first = place < kFirstBlocks;
    // Before the first image this wraps round.
    const u32 image = is_first ? step : step - call.lag;
    if (image >= call.images) return;

    u32* finished = call.counters + 1 + image;
    if (is_first) {
      kRowsFirst ? transform_rows(call, image, place) : transform_columns(call, image, place);
      __syncthreads();
      if (threadIdx.x == 0) increment_releasing(finished);
    } else {
      // The count starts at -1, as the tickets do.
      while (threadIdx.x == 0 && load_acquiring(finished) != kFirstBlocks - 1) {
      }
      __syncthreads();
      const u32 block = place - kFirstBlocks;
      kRowsFirst ? transform_columns(call, image, block) : transform_rows(call, image, block);
    }
  }

 private:
  using Pair = Conditional<kSame<Real, float>, float2, double2>;

  /// With the parts swapped before and after, the transform is the inverse one.
  static Point directed(Point value) {
    return kKind == ifft || kKind == irfft ? Point(value.im, value.re) : value;
  }

  static Point point_of(Pair pair) { return {pair.x, pair.y}; }

  /// The result is marked to leave the L2 cache first, so that what lies between the axes stays.
  template <bool kIsFirst>
  static void store(Pair* to, Point value, const Arguments& call) {
    if constexpr (kIsFirst) {
      __stcg(to, {value.re, value.im});
    } else {
      value = value * static_cast<Real>(call.scale);
      __stcs(to, {value.re, value.im});
    }
  }

  static void transform_rows(const Arguments& call, u32 image, u32 block) {
    constexpr int kStep = Rows::kThreadsInLine;
    const auto [line, thread] = Rows::before();
    const i64 row = i64{image} * kHeight + (block * Rows::kLines + line);
    Pair* to = static_cast<Pair*>(call.output) + row * kOutputPitch + thread;
    const auto edge_scale = static_cast<Real>(call.edge_scale);

    Values values;
    if constexpr (kKind == irfft) {
      const Ramp<Real, kRowPoints, kRadix, 1, 1> twiddles(thread);
#pragma unroll
      for (int r = 0; r < kRadix; ++r) {
        const bool is_edge = r == 0 && thread == 0;
        Point own = point_of(to[r * kStep]);
        Point mirrored = point_of((to - 2 * thread)[is_edge ? 0 : kRowPoints - r * kStep]);
        if (is_edge) {
          own = {own.re * edge_scale, 0};
          mirrored = {mirrored.im * edge_scale, 0};
        }
        values[r] = joined(own, mirrored, twiddles[r]);
      }
    } else {
      const Pair* from = static_cast<const Pair*>(call.input) + row * kRowPoints + thread;
#pragma unroll
      for (int r = 0; r < kRadix; ++r) values[r] = point_of(__ldcs(from + r * kStep));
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

  static void transform_columns(const Arguments& call, u32 image, u32 block) {
    constexpr int kStep = Columns::kThreadsInLine;
    const auto [line, thread] = Columns::before();
    const u32 column = block * Columns::kLines + line;
    const bool exists = kKind <= ifft || column < kColumns;
    const i64 row = i64{image} * kHeight + thread;
    const Pair* from = static_cast<const Pair*>(kRowsFirst ? call.output : call.input) +
                       row * kColumns + (exists ? column : kColumns - 1);
    Pair* to = static_cast<Pair*>(call.output) + row * kOutputPitch;

    Values values;
#pragma unroll
    for (int r = 0; r < kRadix; ++r) values[r] = point_of(__ldcg(from + r * kStep * kColumns));
    transform<Columns>(values);
    if (!exists) return;
    if (kKind == irfft && column % kRowPoints == 0) {
      // Only the real parts of the first and the last column count, so they share a point.
#pragma unroll
      for (int r = 0; r < kRadix; ++r)
        (column == 0 ? &to->x : &to->y)[2 * r * kStep * kOutputPitch] = values[r].re;
    } else {
#pragma unroll
      for (int r = 0; r < kRadix; ++r)
        store<!kRowsFirst>(to + column + r * kStep * kOutputPitch, values[r], call);
    }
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
