#pragma once

#include "kit/compensated.hpp"
#include "kit/numbers.hpp"
#include "scan/arguments.hpp"

namespace structjit::kernels {

/// Finds one sequence in each operand. The call has at most `kAxes` batch axes.
template <int kAxes>
class SequenceIn {
 public:
  SequenceIn() = default;
  template <class Arguments>
  SequenceIn(const Arguments& arguments, i64 number) {
    index_[0] = number;
#pragma unroll
    for (int axis = 1; axis < kAxes; ++axis) {
      index_[axis] = 0;
      if (axis < arguments.axes) {
        index_[axis] = static_cast<u64>(index_[axis - 1]) / arguments.extents[axis - 1];
        index_[axis - 1] -= index_[axis] * arguments.extents[axis - 1];
      }
    }
  }

  /// `channel` counts on from this sequence along the innermost axis.
  i64 offset(const i64 (&strides)[kMaxBatchAxes], int channel = 0) const {
    i64 total = channel * strides[0];
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) total += index_[axis] * strides[axis];
    return total;
  }

  template <class T>
  T* start(const ScanOperand& operand, int channel = 0) const {
    return static_cast<T*>(operand.data) + offset(operand.strides, channel);
  }

  /// An absent state reads as 0, and ignores writes.
  template <class T>
  Wide<T> read(const ScanState& state, int channel = 0) const {
    if (state.data == nullptr) return Wide<T>(0);
    return read_element<T>(state.data, offset(state.strides, channel), state.wide);
  }

  template <class T>
  void write(const ScanState& state, Wide<T> value, int channel = 0) const {
    if (state.data == nullptr) return;
    write_element<T>(state.data, offset(state.strides, channel), state.wide, value);
  }

 private:
  i64 index_[kAxes];
};

using Sequence = SequenceIn<kMaxBatchAxes>;

/// Where a sequence lies in its row, counted in the order of the scan.
struct StepRange {
  i64 begin;
  i64 end;

  template <bool kVarlen>
  static StepRange of(const ScanArguments& arguments, i64 number) {
    if constexpr (!kVarlen) return {0, arguments.length};
    const auto [row, begin, end] = arguments.varlen.at(number / arguments.varlen.rows);
    if (arguments.descending) return {arguments.length - end, arguments.length - begin};
    return {begin, end};
  }
};

/// The mathematics of `kWidth` sequences side by side, for both back ends.
///
/// Forward, the state is y. Backward, it is e[t] = conj(c[t]) * grad_x[t], and then
/// grad_x[t] = grad_y[t] + e[t+1]. In that form a step reads only its own c, not its neighbour's.
template <class Config, int kWidth>
struct Recurrence {
  using Data = typename Config::Data;
  using Coefficient = typename Config::Coefficient;
  using Real = RealOf<Data>;
  using Value = Lanes<Data, kWidth>;

  static constexpr bool kConstant = Config::kCoefficients == Coefficients::constant;
  static constexpr bool kSummed = kConstant || Config::kCoefficients == Coefficients::shared;
  /// What the kernel writes to `grad_c`.
  using Gradient = Conditional<kSummed, Wide<Data>, Coefficient>;

  /// A product of equal coefficients is rounded the same way in every tile, so near 1 its error
  /// adds up, to about 1e-4 in float. Only 16-bit results can ignore that.
  static constexpr bool kCompensated = !kIs16Bit<Data>;
  using Gain = Product<Value, kCompensated>;

  /// The stored coefficient that, with an input of 0, leaves the state as it is.
  static Coefficient neutral_coefficient() {
    return narrow<Coefficient>(Wide<Coefficient>(Config::kLog ? 0 : 1));
  }

  /// The factor that a step applies, from the stored coefficient.
  static Value factor(Value stored) {
    if constexpr (Config::kLog) stored = exponential(stored);
    return Config::kBackward ? conjugate(stored) : stored;
  }

  /// 0 where a logarithm's factor is 0. A reset must drop even an infinity or a NaN, which a
  /// product with 0 would not.
  static Value unless_reset(Value value, Value factor) {
    if constexpr (Config::kLog) {
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) {
        if constexpr (kIsComplex<Data>) {
          const bool resets = factor.re[lane] == 0 && factor.im[lane] == 0;
          value.re[lane] = resets ? 0 : value.re[lane];
          value.im[lane] = resets ? 0 : value.im[lane];
        } else {
          value[lane] = factor[lane] == 0 ? 0 : value[lane];
        }
      }
    }
    return value;
  }

  static Value advance(Value state, Value factor, Value input) {
    return Config::kBackward ? factor * unless_reset(state + input, factor)
                             : multiply_add(factor, unless_reset(state, factor), input);
  }

  /// Advances the state, and returns the step's output.
  static Value emit(Value& state, Value factor, Value input) {
    const Value before = state;
    state = advance(state, factor, input);
    return Config::kBackward ? before + input : state;
  }

  /// `previous` is the forward pass's state before this step.
  static Value coefficient_gradient(Value previous, Value factor, Value grad_x) {
    return unless_reset(conjugate(previous) * (Config::kLog ? factor * grad_x : grad_x), factor);
  }

  struct Run;

  /// Tells when composed steps could differ from a plain loop by more than rounding: their gain
  /// could overflow though the state does not, or underflow and then grow back. Such steps are
  /// taken one at a time instead. A NaN spreads alike either way, so it trips the guard only if
  /// a later step could reset it.
  class Guard {
   public:
    void watch_gain(Value gain) { peak_gain_ = larger(peak_gain_, size_of(gain)); }
    void watch_state(Value state) {
      peak_state_ = larger(peak_state_, magnitude(state));
      watch_for_nan(state);
    }
    void watch_run(const Run& run) {
      watch_state(run.offset);
      watch_for_nan(run.gain.rounded);
    }

    /// For gains that follow each other. It sees the growth over every run of them.
    void watch_next_gain(Value gain) {
      growth_ = larger(Reals(1), growth_ * size_of(gain));
      peak_gain_ = larger(peak_gain_, growth_);
    }
    void start_new_run() { growth_ = Reals(1); }

    bool tripped(int lane) const {
      return peak_gain_[lane] > kGainLimit || peak_state_[lane] > kStateLimit ||
             (Config::kLog && nan_[lane] != 0);
    }
    bool tripped() const {
      bool any = false;
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) any |= tripped(lane);
      return any;
    }

    /// A gain that underflows drops what is left of a state. That can only be noticed if some state
    /// is large, and some run `is_faint`: it adds almost nothing of its own.
    bool saw_large_state() const {
      bool any = false;
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) any |= peak_state_[lane] > kLargeState;
      return any;
    }
    static bool is_faint(const Run& run) {
      const Reals offset = magnitude(run.offset);
      const Reals gain = size_of(run.gain.rounded);
      bool any = false;
#pragma unroll
      for (int lane = 0; lane < kWidth; ++lane) any |= offset[lane] < kFaintState && gain[lane] < 1;
      return any;
    }

   private:
    using Reals = Vector<Real, kWidth>;
    static constexpr Real kGainLimit = kIsComplex<Data> ? 0x1p40 : 0x1p20;
    static constexpr Real kStateLimit = kSame<Real, float> ? 0x1p100 : 0x1p990;
    // Times the least subnormal, the first is about the least normal number, and kStateLimit is
    // within the rounding of the second.
    static constexpr Real kLargeState = kSame<Real, float> ? 0x1p24 : 0x1p53;
    static constexpr Real kFaintState = 0x1p-25;

    void watch_for_nan(Value value) {
      if constexpr (Config::kLog && kIsComplex<Data>) {
        nan_ = multiply_add(value.re + value.im, Reals(0), nan_);
      } else if constexpr (Config::kLog) {
        nan_ = multiply_add(value, Reals(0), nan_);
      }
    }

    /// The modulus, squared if it is complex.
    static Reals size_of(Value gain) {
      if constexpr (kIsComplex<Data>) {
        return multiply_add(gain.re, gain.re, gain.im * gain.im);
      } else {
        return magnitude(gain);
      }
    }

    Reals growth_ = Reals(1);
    Reals peak_gain_ = Reals(0);
    Reals peak_state_ = Reals(0);
    Reals nan_ = Reals(0);
  };

  /// A run of steps, as the map from the state before it to the state after it.
  struct Run {
    Gain gain;
    Value offset;

    static Run empty() { return {Gain::of(Value(1)), Value(0)}; }
    static Run ending_in(Value state) { return {Gain::of(Value(0)), state}; }
    static Run step(Value factor, Value input) {
      return {Gain::of(factor), Config::kBackward ? factor * unless_reset(input, factor) : input};
    }
    /// Stands for a run that tripped a guard, and trips any that watches it.
    static Run unsafe() { return ending_in(Value(bit_cast<float>(0x7f800000U))); }

    Value apply(Value state) const { return gain.scale_and_add(state, offset); }
    Run then(const Run& next) const { return {gain.times(next.gain), next.apply(offset)}; }
    Run then_step(Value factor, Value input) const {
      return {gain.times(factor), advance(offset, factor, input)};
    }
  };
};

}  // namespace structjit::kernels
