#pragma once

#include "block_sparse/arguments.hpp"
#include "kit/epilogue/user_epilogue.hpp"
#include "kit/numbers.hpp"

// What turns the sums of a product into its results, on either back end.
namespace structjit::kernels {

/// `x` is a Vector of floats. A NaN stays a NaN.
template <Nonlinearity kKind, class V>
V activate(V x) {
  if constexpr (kKind == Nonlinearity::relu) {
    return larger_or_nan(x, V(0.0F));
  } else if constexpr (kKind == Nonlinearity::gelu) {
    // (1 + tanh(u)) / 2 is the logistic of 2u, which does not cancel where x is very negative.
    constexpr float kLinear = 1.5957691216F;  // 2 sqrt(2 / pi)
    return x * logistic(x * multiply_add(x * x, V(0.044715F * kLinear), V(kLinear)));
  } else if constexpr (kKind == Nonlinearity::silu) {
    return x * logistic(x);
  } else if constexpr (kKind == Nonlinearity::tanh) {
    return hyperbolic_tangent(x);
  } else if constexpr (kKind == Nonlinearity::sigmoid) {
    return logistic(x);
  } else {
    return x;
  }
}

/// An index past the end, which belongs to padding, reads the last element.
template <class T>
float read_bias(const Bias& bias, i64 index) {
  return read_element<T>(bias.data, smallest(index, bias.count - 1) * bias.stride, bias.wide);
}

/// One result, before any epilogue. `Config` has `Data`, `kBias` and `kActivation`.
template <class Config>
float finish(float sum, const Bias& bias, i64 row, i64 column) {
  if constexpr (Config::kBias != BiasAxis::none) {
    sum += read_bias<typename Config::Data>(bias, Config::kBias == BiasAxis::rows ? row : column);
  }
  return activate<Config::kActivation>(Vector<float, 1>(sum))[0];
}

}  // namespace structjit::kernels
