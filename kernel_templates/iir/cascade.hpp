#pragma once

#include "iir/arguments.hpp"
#include "kit/numbers.hpp"

namespace structjit::kernels::iir {

/// `Config::kSections` sections in series, each of order `Config::kOrder`, in transposed direct
/// form II. Its adjoint, for `Config::kBackward`, is direct form II with the sections reversed.
///
/// Unless `kFused` it rounds exactly as SciPy's loops do.
template <class Config, class Value, bool kFused>
class Cascade {
  using Data = typename Config::Data;
  static constexpr int kSections = Config::kSections;
  /// A plain gain has one delay, which stays 0.
  static constexpr int kOrder = largest(Config::kOrder, 1);
  static constexpr int kTaps = kOrder + 1;

 public:
  static constexpr int kDelays = kSections * kOrder;
  static constexpr int kCoefficients = kSections * 2 * kTaps;

  /// Each section's b and then its -a, divided by its a[0].
  Value coefficients[kCoefficients];
  Value state[kDelays];

  static Data read_coefficient(const Arguments& arguments, const Sequence& sequence, int index) {
    return read_undivided(arguments, sequence, index) /
           -read_undivided(arguments, sequence, leading_of(index));
  }

  /// Reads them all. `set(value, number)` stores each.
  template <class Set>
  void load(const Arguments& arguments, const Sequence& sequence, const Set& set) {
    Data own[kCoefficients];
    bool divides = false;
#pragma unroll
    for (int i = 0; i < kCoefficients; ++i) own[i] = read_undivided(arguments, sequence, i);
#pragma unroll
    for (int i = kTaps; i < kCoefficients; i += 2 * kTaps) divides |= own[i] != -1;
    if (divides) {
#pragma unroll
      for (int i = 0; i < kCoefficients; ++i) {
        if (i != leading_of(i)) own[i] /= -own[leading_of(i)];
      }
    }
#pragma unroll
    for (int i = 0; i < kCoefficients; ++i) set(coefficients[i], own[i]);
  }

  void load(const Arguments& arguments, const Sequence& sequence) {
    load(arguments, sequence, [](Value& value, Data number) { value = Value(number); });
  }

  static Data read_delay(const Operand& operand, const Sequence& sequence, int delay) {
    return operand.data == nullptr ? 0 : sequence.start<Data>(operand)[place(operand, delay)];
  }

  void write_state(const Operand& operand, const Sequence& sequence, int lane = 0) const {
    if (operand.data == nullptr) return;
    Data* first = sequence.start<Data>(operand);
#pragma unroll
    for (int delay = 0; delay < kDelays; ++delay) first[place(operand, delay)] = state[delay][lane];
  }

  Value step(Value sample) {
    if constexpr (Config::kOrder == 0) {
      sample = b(0, 0) * sample;
    } else {
#pragma unroll
      for (int s = 0; s < kSections; ++s)
        sample = Config::kBackward ? adjoint_step(kSections - 1 - s, sample) : own_step(s, sample);
    }
    return sample;
  }

 private:
  static constexpr int leading_of(int index) { return index / (2 * kTaps) * 2 * kTaps + kTaps; }

  static Data read_undivided(const Arguments& arguments, const Sequence& sequence, int index) {
    const int tap = index % kTaps;
    const bool is_a = index / kTaps % 2 == 1;
    const bool has_b = arguments.b.data != nullptr;
    const Operand& from = is_a || !has_b ? arguments.a : arguments.b;
    if (tap >= (is_a ? arguments.a_count : has_b ? arguments.b_count : 1)) return is_a ? -0.0F : 0;
    const Data number =
        sequence.start<Data>(from)[index / (2 * kTaps) * from.section + tap * from.step];
    return is_a ? -number : number;
  }

  Value b(int s, int i) const { return coefficients[2 * s * kTaps + i]; }

  static i64 place(const Operand& operand, int delay) {
    return delay / kOrder * operand.section + delay % kOrder * operand.step;
  }

  static Value add_product(Value left, Value right, Value sum) {
    if constexpr (kFused) {
      return multiply_add(left, right, sum);
    } else {
      const Value product = left * right;
      return product + sum;
    }
  }

  /// An FIR filter has no such term, so a NaN leaves it again.
  Value add_feedback(int s, int i, Value y, Value sum) const {
    return Config::kFir ? sum : add_product(coefficients[(2 * s + 1) * kTaps + i], y, sum);
  }

  Value own_step(int s, Value x) {
    Value* z = state + s * kOrder;
    const Value y = add_product(b(s, 0), x, z[0]);
#pragma unroll
    for (int i = 1; i < kOrder; ++i) {
      if constexpr (Config::kSos && !kFused) {
        z[i - 1] = add_feedback(s, i, y, b(s, i) * x) + z[i];
      } else {
        z[i - 1] = add_feedback(s, i, y, add_product(b(s, i), x, z[i]));
      }
    }
    z[kOrder - 1] = add_feedback(s, kOrder, y, b(s, kOrder) * x);
    return y;
  }

  Value adjoint_step(int s, Value w) {
    Value* later = state + s * kOrder;
    Value sum = b(s, kOrder) * later[kOrder - 1];
    w = add_feedback(s, kOrder, later[kOrder - 1], w);
#pragma unroll
    for (int i = kOrder - 1; i > 0; --i) {
      w = add_feedback(s, i, later[i - 1], w);
      sum = add_product(b(s, i), later[i - 1], sum);
      later[i] = later[i - 1];
    }
    later[0] = w;
    return add_product(b(s, 0), w, sum);
  }
};

}  // namespace structjit::kernels::iir
