#pragma once

#include "kit/basics.hpp"

// What the host passes to a user's function. The library includes this file too.
namespace structjit::kernels {

inline constexpr int kMostCapturedTensors = 8;
/// Of integers, and as many of reals.
inline constexpr int kMostCapturedNumbers = 16;
inline constexpr int kMostCapturedAxes = 4;

/// How the gradient of a captured tensor is added up. Only `exact` gives the same bits in any
/// order.
enum class Summation { f32, f64, exact };

/// A Kulisch accumulator. Each limb counts 32 bits of a float's range, and has as many for carries.
struct ExactSum {
  static constexpr int kLimbs = 9;
  static constexpr u64 kPlusInfinity = 1;
  static constexpr u64 kMinusInfinity = 2;

  u64 limbs[kLimbs];
  u64 infinities;  ///< A NaN is both.
};

template <Summation kSummation>
using SumOf = Conditional<kSummation == Summation::exact, ExactSum,
                          Conditional<kSummation == Summation::f64, double, float>>;

struct CapturedTensor {
  const char* data;
  void* sums;                      ///< Of its gradient, dense. The Plan sets it.
  i64 strides[kMostCapturedAxes];  ///< In bytes. The last axis's fits an int.
  int extents[kMostCapturedAxes];
};

/// It acts as an int. The rest divides by it with one product (Granlund and Montgomery).
struct CapturedInteger {
  int value;
  int sign;
  u32 reciprocal;
  int shift;

  constexpr operator int() const { return value; }
};

struct Captures {
  CapturedTensor tensors[kMostCapturedTensors];
  CapturedInteger integers[kMostCapturedNumbers];
  float floats[kMostCapturedNumbers];
  double doubles[kMostCapturedNumbers];  ///< The same reals.
};

/// Rounds the sums of one captured tensor into its gradient.
struct RoundSumsArguments {
  static constexpr int kThreads = 256;
  enum class Type { f32, f64, f16, bf16 };

  CapturedTensor gradient;
  int rank;
  Type type;
  i64 count;
};

}  // namespace structjit::kernels
