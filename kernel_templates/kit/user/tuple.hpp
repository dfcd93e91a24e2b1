#pragma once

#include "kit/basics.hpp"

namespace structjit::kernels::user {

/// Several numbers as one argument or result of a user's function.
template <class Real, int N>
struct Tuple {
  Real values[N];

  Tuple() = default;
  /// Unlike an aggregate, it refuses too few values, and takes a double for a float.
  template <class... Numbers>
    requires(sizeof...(Numbers) == N && N > 1)
  Tuple(Numbers... numbers) : values{Real(numbers)...} {}

  Real& operator[](int index) { return values[index]; }
  const Real& operator[](int index) const { return values[index]; }

  friend Tuple operator+(Tuple a, const Tuple& b) {
#pragma unroll
    for (int i = 0; i < N; ++i) a[i] += b[i];
    return a;
  }
};

}  // namespace structjit::kernels::user
