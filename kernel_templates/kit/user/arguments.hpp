#pragma once

#include "kit/reciprocal.hpp"

// What the host passes to a user's function. The library includes this file too.
namespace structjit::kernels {

inline constexpr int kMostCapturedTensors = 8;
/// Of integers, and as many of reals.
inline constexpr int kMostCapturedNumbers = 16;
inline constexpr int kMostCapturedAxes = 4;

/// How the gradient of a captured tensor is added up. Only the exact ones give the same bits in any
/// order.
enum class Summation { f32, f64, exact_f32, exact_f64 };

/// A Kulisch accumulator. Each limb counts 32 bits of a Real's range, and has as many for carries.
/// Bit 0 of the first is the smallest subnormal number.
template <class Real>
struct ExactSum {
  static constexpr int kFractionBits = kSame<Real, float> ? 23 : 52;
  static constexpr int kInfiniteExponent = kSame<Real, float> ? 255 : 2047;
  static constexpr int kLowestPower = 1 - kInfiniteExponent / 2 - kFractionBits;
  static constexpr int kLimbs = (kInfiniteExponent + kFractionBits + 31) / 32;
  static constexpr u64 kPlusInfinity = 1;
  static constexpr u64 kMinusInfinity = 2;

  u64 limbs[kLimbs];
  u64 infinities;  ///< A NaN is both.
};

template <Summation kSummation>
using TermOf =
    Conditional<kSummation == Summation::f32 || kSummation == Summation::exact_f32, float, double>;
template <Summation kSummation>
using SumOf = Conditional<kSummation == Summation::f32 || kSummation == Summation::f64,
                          TermOf<kSummation>, ExactSum<TermOf<kSummation>>>;

struct CapturedTensor {
  const char* data;
  void* sums;                      ///< Of its gradient, dense. The Plan sets it.
  i64 strides[kMostCapturedAxes];  ///< In bytes. The last axis's fits an int.
  int extents[kMostCapturedAxes];
};

/// It acts as an int. The rest divides by it.
struct CapturedInteger {
  int value;
  int sign;
  Reciprocal reciprocal;  ///< Of its magnitude.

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
