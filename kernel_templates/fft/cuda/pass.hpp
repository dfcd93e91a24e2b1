#pragma once

#include "fft/cuda/line_transform.hpp"
#include "fft/cuda/signal.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/epilogue/user_epilogue.hpp"

namespace structjit::kernels {

/// `index` counts the signals of this launch.
inline SignalNumber signal_number(const PassArguments& arguments, u64 index) {
  const u64 signal = arguments.first_signal + index;
  const u64 count = arguments.outer_first ? arguments.count.outer : arguments.count.inner;
  const u64 slow = count == 1 ? signal : signal / count;
  const u64 fast = signal - slow * count;
  return {static_cast<i64>(arguments.outer_first ? fast : slow),
          static_cast<i64>(arguments.outer_first ? slow : fast), index < arguments.signals};
}

/// The same lines for the way back, which starts as the way there has ended.
template <class Config>
struct Reversed : Config {
  static constexpr bool kInterleavedBefore = Config::kInterleavedAfter;
  static constexpr bool kInterleavedAfter = Config::kInterleavedBefore;
};

/// One Stage of a transform from `Config::Source` to `Config::Sink`.
///
/// Under `Config::kMakesFilter` a convolution transforms its one filter too, from `Config::Filter`,
/// which saves launches. Between stages that filter lies behind the last signal.
template <class Config>
class Pass {
  using Lines = LineTransform<Config>;
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  static constexpr Stage kStage = Config::kStage;
  static constexpr int kRadix = Config::kRadix;
  static constexpr int kLinesInSignal = Config::kPoints / Config::kLength;
  static constexpr bool kConvolves = Config::kFiltering == Filtering::convolve;

 public:
  using Arguments = ArgumentsOf<Config, PassArguments>;
  static constexpr int kThreads = Lines::kThreads;
  static constexpr int kOccupancy = Config::kOccupancy;

  static void run(const Arguments& arguments) {
    Point values[kRadix];
    read(arguments, values);
    const Lines lines;
    if constexpr (kStage == Stage::whole) {
      lines.template run<Config::Source::kLeavesTwist>(values, true);
    } else {
      lines.run(values, true);
    }

    const Place place(arguments, Lines::after());
    if constexpr (kConvolves && Config::kMakesFilter) {
      apply_own_filter(arguments, lines, values);
    } else if constexpr (Config::kFiltering != Filtering::none) {
      apply_filter(arguments, place, values);
    }
    if constexpr (kConvolves) swap_parts(values);

    if constexpr (kStage == Stage::columns) {
      write_between(arguments, place, values);
    } else if constexpr (kStage == Stage::rows && kConvolves) {
      LineTransform<Reversed<Config>>().run(values, false);
      write_between(arguments, Place(arguments, Lines::before()), values);
    } else {
      const typename Config::Sink sink{{arguments, place.number}};
      if constexpr (Config::Sink::kHasFactor) {
        // The parts of the values are swapped, which conjugates a factor.
        lines.template run<false, true>(values, false, conjugate(sink.factor(place.position())));
      } else if constexpr (kConvolves) {
        lines.run(values, false);
      }
      if constexpr (Config::kInverse || kConvolves || kStage == Stage::columns_back)
        swap_parts(values);
      if constexpr (Config::Sink::kNeedsMirror) {
        sink.write(values, place.position(), Lines::mirror(values));
      } else {
        sink.write(values, place.position());
      }
    }
  }

 private:
  struct Place {
    u64 index;
    SignalNumber number;
    int line;
    int thread;

    Place(const Arguments& arguments, LinePlace own) {
      const u64 overall = u64{blockIdx.x} * Config::kLines + own.line;
      index = overall / kLinesInSignal;
      number = signal_number(arguments, index);
      line = overall % kLinesInSignal;
      thread = own.thread;
    }

    /// Of the thread's first value, in the signal or in its transform.
    int position() const { return line + thread * kLinesInSignal; }

    /// Of the thread's value r, in the matrix between the stages.
    int in_matrix(int r) const {
      if (kStage == Stage::rows) return line * Config::kLength + thread + r * Lines::kThreadsInLine;
      return position() + r * (Config::kPoints / kRadix);
    }

    /// A block never has lines of two signals here, so its own exists.
    Signal<Point, Access::whole> between(const Arguments& arguments) const {
      return {static_cast<Point*>(arguments.between) + index * Config::kPoints, 1, Config::kPoints};
    }
  };

  static void read(const Arguments& arguments, Point (&values)[kRadix]) {
    const Place place(arguments, Lines::before());
    if constexpr (kStage == Stage::rows || kStage == Stage::columns_back) {
      read_between(arguments, place, values);
    } else {
      if constexpr (kStage == Stage::columns && Config::kMakesFilter) {
        if (!place.number.exists) return read_filter(arguments, values);
      }
      typename Config::Source{{arguments, place.number}}.read(values, place.position());
      if constexpr (Config::kInverse) swap_parts(values);
    }
  }

  static void read_filter(const Arguments& arguments, Point (&values)[kRadix]) {
    Place place(arguments, Lines::before());
    if constexpr (kStage == Stage::rows) {
      place.index = arguments.signals;
      read_between(arguments, place, values);
    } else {
      typename Config::Filter{{arguments, place.number}}.read(values, place.position());
    }
  }

  static void read_between(const Arguments& arguments, const Place& place,
                           Point (&values)[kRadix]) {
    const auto between = place.between(arguments);
#pragma unroll
    for (int r = 0; r < kRadix; ++r) values[r] = between.get(place.in_matrix(r));
  }

  /// With the twiddles that lie between the stages.
  static void write_between(const Arguments& arguments, const Place& place,
                            Point (&values)[kRadix]) {
    constexpr Real kUnit = Real{-2} / Config::kPoints;
    Powers<Real, kRadix>(place.line * Lines::kThreadsInLine * kUnit)
        .template apply<true>(values, phase(place.line * place.thread * kUnit));
    const auto between = place.between(arguments);
#pragma unroll
    for (int r = 0; r < kRadix; ++r) between.set(place.in_matrix(r), values[r]);
  }

  /// With the parts swapped before and after, the transform is the inverse one.
  static void swap_parts(Point (&values)[kRadix]) {
#pragma unroll
    for (int r = 0; r < kRadix; ++r) values[r] = {values[r].im, values[r].re};
  }

  static void apply_own_filter(const Arguments& arguments, const Lines& lines,
                               Point (&values)[kRadix]) {
    Point factors[kRadix];
    read_filter(arguments, factors);
    lines.run(factors, false);
#pragma unroll
    for (int r = 0; r < kRadix; ++r) values[r] = values[r] * factors[r];
  }

  static void apply_filter(const Arguments& arguments, const Place& place,
                           Point (&values)[kRadix]) {
    const Channels& skip = arguments.skip;
    const Real offset = skip.data != nullptr && place.number.exists
                            ? read_element<typename Config::Data>(
                                  skip.data, place.number.inner * skip.stride, skip.wide)
                            : 0;
    const Real sign = arguments.conjugate ? -1 : 1;
    Signal<Point>(arguments.filter, place.number)
        .template with_whole_access<Config::kPoints>([&](auto spectrum) {
#pragma unroll
          for (int r = 0; r < kRadix; ++r) {
            const Point factor = spectrum.get(place.position() + r * (Config::kPoints / kRadix));
            values[r] = values[r] * Point(factor.re + offset, factor.im * sign);
          }
        });
  }
};

/// Takes a finished transform from `from` to a sink that needs the mirror image, which no block of
/// a Stage of rows has.
template <class Config>
struct MirroredPass {
  using Arguments = PassArguments;
  using Callback = PassCallback<Config>;
  static constexpr int kThreads = kElementwiseThreads;

  static void run(const Arguments& arguments) {
    constexpr int kBlocksInSignal = Callback::kStep / kThreads;
    const SignalNumber number = signal_number(arguments, blockIdx.x / kBlocksInSignal);
    const int first = blockIdx.x % kBlocksInSignal * kThreads + threadIdx.x;
    const Signal<typename Callback::Point, Access::whole> from(arguments.from, number);
    typename Callback::Point values[Callback::kCount];
    typename Callback::Point mirrored[Callback::kCount];
#pragma unroll
    for (int r = 0; r < Callback::kCount; ++r) {
      values[r] = from.get(first + r * Callback::kStep);
      mirrored[r] = from.get((Callback::kPoints - first - r * Callback::kStep) % Callback::kPoints);
    }
    typename Config::Sink{{arguments, number}}.write(values, first,
                                                     [&](int r) { return mirrored[r]; });
  }
};

}  // namespace structjit::kernels
