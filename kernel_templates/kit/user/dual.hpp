#pragma once

#include "kit/basics.hpp"

namespace structjit::kernels::user {

template <class T>
struct Dual;

template <class T>
inline constexpr bool kIsDual = false;
template <class T>
inline constexpr bool kIsDual<Dual<T>> = true;

/// A dual number, for forward-mode differentiation: a value, and its derivative by one input.
template <class T>
struct Dual {
  /// The derivative of a constant. The compiler may drop the addition of -0, but not that of 0.
  static constexpr T kNoSlope = -T(0);

  T value = 0;
  T slope = kNoSlope;

  Dual() = default;
  Dual(T own_value, T own_slope) : value(own_value), slope(own_slope) {}
  template <class Number>
    requires(!kIsDual<Number> && requires(Number number) { static_cast<T>(number); })
  Dual(Number constant) : value(static_cast<T>(constant)) {}

  /// The chain rule. A constant stays one even where `derivative` is not finite.
  T times(T derivative) const { return slope == 0 ? kNoSlope : slope * derivative; }

  friend Dual operator+(Dual a) { return a; }
  friend Dual operator-(Dual a) { return {-a.value, a.times(-1)}; }
  friend Dual operator+(Dual a, Dual b) { return {a.value + b.value, a.slope + b.slope}; }
  friend Dual operator-(Dual a, Dual b) { return {a.value - b.value, a.slope + b.times(-1)}; }
  friend Dual operator*(Dual a, Dual b) {
    return {a.value * b.value, a.times(b.value) + b.times(a.value)};
  }
  friend Dual operator/(Dual a, Dual b) {
    const T quotient = a.value / b.value;
    return {quotient, a.times(1 / b.value) + b.times(-quotient / b.value)};
  }

  Dual& operator+=(Dual other) { return *this = *this + other; }
  Dual& operator-=(Dual other) { return *this = *this - other; }
  Dual& operator*=(Dual other) { return *this = *this * other; }
  Dual& operator/=(Dual other) { return *this = *this / other; }

  friend bool operator==(Dual a, Dual b) { return a.value == b.value; }
  friend bool operator!=(Dual a, Dual b) { return a.value != b.value; }
  friend bool operator<(Dual a, Dual b) { return a.value < b.value; }
  friend bool operator<=(Dual a, Dual b) { return a.value <= b.value; }
  friend bool operator>(Dual a, Dual b) { return a.value > b.value; }
  friend bool operator>=(Dual a, Dual b) { return a.value >= b.value; }
};

/// A number without its derivative.
template <class Number>
auto detach(Number x) {
  if constexpr (kIsDual<Number>) {
    return x.value;
  } else {
    return x;
  }
}

}  // namespace structjit::kernels::user
