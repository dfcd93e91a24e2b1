#pragma once

#include "kit/numbers.hpp"

// Sums and products that keep their rounding error, and so about twice the digits.
namespace structjit::kernels {

/// The number `rounded + error`.
template <class Value>
struct Compensated {
  Value rounded;
  Value error;
};

template <class Value>
Compensated<Value> exact_sum(Value a, Value b) {
  const Value sum = a + b;
  const Value from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

template <class Value>
Compensated<Value> exact_product(Value a, Value b) {
  if constexpr (kIsComplex<Value>) {
    const auto re = exact_sum(a.re * b.re, -(a.im * b.im));
    const auto im = exact_sum(a.re * b.im, a.im * b.re);
    return {{re.rounded, im.rounded},
            {re.error + (product_error(a.re, b.re) - product_error(a.im, b.im)),
             im.error + (product_error(a.re, b.im) + product_error(a.im, b.re))}};
  } else {
    return {a * b, product_error(a, b)};
  }
}

template <class Value>
class CompensatedSum {
 public:
  void add(Value term) {
    const Compensated<Value> next = exact_sum(sum_.rounded, term);
    sum_ = {next.rounded, sum_.error + next.error};
  }
  /// The error of an infinite sum is NaN, which must not spread to it.
  Value total() const { return sum_.rounded + zero_if_nan(sum_.error); }

 private:
  template <class T>
  static T zero_if_nan(T value) {
    if constexpr (kIsComplex<T>) {
      return {zero_if_nan(value.re), zero_if_nan(value.im)};
    } else {
      return larger(T(0), value) - larger(T(0), -value);
    }
  }

  Compensated<Value> sum_{Value(0), Value(0)};
};

/// A running product. It keeps its rounding error if `kCompensated`.
template <class Value, bool kCompensated>
struct Product {
  Value rounded;

  static Product of(Value factor) { return {factor}; }
  Product times(Value factor) const { return {rounded * factor}; }
  Product times(const Product& other) const { return times(other.rounded); }
  /// This times `factor`, plus `addend`.
  Value scale_and_add(Value factor, Value addend) const {
    return multiply_add(rounded, factor, addend);
  }
};

template <class Value>
struct Product<Value, true> {
  Value rounded;
  Value error;

  static Product of(Value factor) { return {factor, Value(0)}; }
  Product times(Value factor) const {
    const Compensated<Value> head = exact_product(rounded, factor);
    return {head.rounded, multiply_add(error, factor, head.error)};
  }
  Product times(const Product& other) const {
    const Compensated<Value> head = exact_product(rounded, other.rounded);
    const Value cross = multiply_add(rounded, other.error, head.error);
    return {head.rounded, multiply_add(error, other.rounded + other.error, cross)};
  }
  Value scale_and_add(Value factor, Value addend) const {
    return multiply_add(rounded, factor, multiply_add(error, factor, addend));
  }
};

}  // namespace structjit::kernels
