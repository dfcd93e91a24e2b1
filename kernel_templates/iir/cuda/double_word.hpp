#pragma once

#include "kit/compensated.hpp"

namespace structjit::kernels::iir {

/// Double-word arithmetic: a number is the sum of two Reals, and has about twice their digits. Sums
/// are left as they come, until `settled`.
template <class Real>
struct alignas(2 * sizeof(Real)) DoubleWord {
  using Word = Vector<Real, 1>;

  Word high;
  Word low;

  DoubleWord() = default;
  DoubleWord(Word rounded, Word error) : high(rounded), low(error) {}
  explicit DoubleWord(Real value) : high(value), low(Real{0}) {}

  Real operator[](int lane) const { return (high + low)[lane]; }

  friend DoubleWord operator*(DoubleWord a, DoubleWord b) {
    const auto [rounded, error] = exact_product(a.high, b.high);
    return {rounded, multiply_add(a.high, b.low, multiply_add(a.low, b.high, error))};
  }
  friend DoubleWord multiply_add(DoubleWord a, DoubleWord b, DoubleWord c) {
    const DoubleWord product = a * b;
    const auto [rounded, error] = exact_sum(c.high, product.high);
    return {rounded, c.low + (error + product.low)};
  }
};

using Double = Vector<double, 1>;
using DoubleDouble = DoubleWord<double>;

inline Double settled(Double value) { return value; }
inline DoubleDouble settled(DoubleDouble value) {
  const auto [rounded, error] = exact_sum(value.high, value.low);
  return {rounded, error};
}

/// The nearest pair of floats.
inline DoubleWord<float> split(Double value) {
  using Word = DoubleWord<float>::Word;
  const auto high = static_cast<float>(value[0]);
  return {Word(high), Word(static_cast<float>(value[0] - high))};
}

}  // namespace structjit::kernels::iir
