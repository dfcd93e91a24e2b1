#pragma once

#include "kit/basics.hpp"

// Real arithmetic on the host's vector registers. kit/simd/cuda_vector.hpp offers the same names.
namespace structjit::kernels {

template <class Real, int N>
using Vector = Real __attribute__((ext_vector_type(N)));

template <class To, class From>
To bit_cast(const From& from) {
  return __builtin_bit_cast(To, from);
}

template <int N>
Vector<float, N> float_from_half(Vector<u16, N> bits) {
  return __builtin_convertvector(bit_cast<Vector<_Float16, N>>(bits), Vector<float, N>);
}

template <int N>
Vector<u16, N> half_from_float(Vector<float, N> value) {
  return bit_cast<Vector<u16, N>>(__builtin_convertvector(value, Vector<_Float16, N>));
}

template <int N>
Vector<float, N> float_from_bfloat(Vector<u16, N> bits) {
  return bit_cast<Vector<float, N>>(__builtin_convertvector(bits, Vector<u32, N>) << 16);
}

template <int N>
Vector<u16, N> bfloat_from_float(Vector<float, N> value) {
  using Bits = Vector<u32, N>;
  const Bits bits = bit_cast<Bits>(value);
  const Bits rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  return __builtin_convertvector(value != value ? Bits(0x7fff) : rounded, Vector<u16, N>);
}

/// In a half's fields, E4M3's bits mean a 256th of their value.
template <int N>
Vector<float, N> float_from_float8(Vector<u8, N> bits) {
  using Bits = Vector<u16, N>;
  const Bits wide = __builtin_convertvector(bit_cast<Vector<signed char, N>>(bits), Bits) << 7;
  // The exponent's top bit is now a copy of the sign. Only a NaN carries into it, and keeps it set.
  const Bits half = wide ^ ((wide + 0x80) & 0x4000);
  return 256.0F * float_from_half<N>(half);
}

template <int N>
Vector<u8, N> float8_from_float(Vector<float, N> value) {
  using Bits = Vector<u32, N>;
  Vector<float, N> size = __builtin_elementwise_abs(value);
  size = size > 448.0F ? Vector<float, N>(448.0F) : size;
  const Bits wide = bit_cast<Bits>(size) - ((127 - 7) << 23);
  const Bits normal = (wide + 0x7ffff + ((wide >> 20) & 1)) >> 20;
  // Floats from 2^14 on are 2^-9 apart, as the subnormals are, so the addition rounds.
  const Bits finite = size < 0x1p-6F ? bit_cast<Bits>(size + 0x1p14F) & 0xf : normal;
  const Bits sign = (bit_cast<Bits>(value) >> 24) & 0x80;
  return __builtin_convertvector(value != value ? Bits(0x7f) : finite | sign, Vector<u8, N>);
}

inline float float_from_half(u16 bits) { return float_from_half<1>(bits)[0]; }
inline u16 half_from_float(float value) { return half_from_float<1>(value)[0]; }
inline float float_from_bfloat(u16 bits) { return float_from_bfloat<1>(bits)[0]; }
inline u16 bfloat_from_float(float value) { return bfloat_from_float<1>(value)[0]; }
// With one lane, LLVM 19 crashes for AArch64.
inline float float_from_float8(u8 bits) { return float_from_float8<4>(bits)[0]; }
inline u8 float8_from_float(float value) { return float8_from_float<1>(value)[0]; }

/// Fused where the host can. Products in separate statements never are.
template <class Real, int N>
Vector<Real, N> multiply_add(Vector<Real, N> a, Vector<Real, N> b, Vector<Real, N> c) {
  return a * b + c;
}

/// What rounding took from `a * b`, exactly.
template <class Real, int N>
Vector<Real, N> product_error(Vector<Real, N> a, Vector<Real, N> b) {
  return __builtin_elementwise_fma(a, b, -(a * b));
}

template <class Real, int N>
Vector<Real, N> magnitude(Vector<Real, N> a) {
  return __builtin_elementwise_abs(a);
}

/// Passes over a NaN in `b`.
template <class Real, int N>
Vector<Real, N> larger(Vector<Real, N> a, Vector<Real, N> b) {
  return b > a ? b : a;
}

/// Keeps a NaN in `a`.
template <class Real, int N>
Vector<Real, N> larger_or_nan(Vector<Real, N> a, Vector<Real, N> b) {
  return a < b ? b : a;
}

template <class Real, int N>
Vector<Real, N> sine(Vector<Real, N> a) {
  return __builtin_elementwise_sin(a);
}

template <class Real, int N>
Vector<Real, N> cosine(Vector<Real, N> a) {
  return __builtin_elementwise_cos(a);
}

/// e^x = 2^n * e^r, with a Taylor series for e^r, where |r| <= ln(2) / 2. V is a Real or a Vector
/// of them, and `Bits` is as wide.
template <class Real, class Bits, class V>
V exponential_of(V x) {
  constexpr bool kSingle = kSame<Real, float>;
  constexpr int kMantissaBits = kSingle ? 23 : 52;
  constexpr int kDegree = kSingle ? 7 : 13;
  constexpr Real kExponentBias = kSingle ? 127 : 1023;
  constexpr Real kSaturated = kSingle ? 110 : 760;  // The result is 0 or infinite from here on.
  constexpr Real kRounder = kSingle ? 0x1.8p23 : 0x1.8p52;  // Adding it rounds to a whole number.
  // The first part of ln(2) is short enough for its product with n to be exact.
  constexpr Real kLn2Head = kSingle ? 0x1.62e4p-1 : 0x1.62e42feep-1;
  constexpr Real kLn2Tail = kSingle ? 0x1.7f7d1cp-20 : 0x1.a39ef35793c76p-33;
  constexpr Real kLog2E = 1.4426950408889634;

  x = x < -kSaturated ? V(-kSaturated) : x;
  x = x > kSaturated ? V(kSaturated) : x;
  const V n = (x * kLog2E + kRounder) - kRounder;
  const V r = (x - n * kLn2Head) - n * kLn2Tail;

  Real factorial = 1;
  for (int term = 2; term <= kDegree; ++term) factorial *= term;
  V series(1 / factorial);
#pragma unroll
  for (int term = kDegree; term > 0; --term) {
    factorial /= term;
    series = series * r + 1 / factorial;
  }

  // 2^n is applied in two halves, since alone it may not be a normal number.
  const auto two_to = [](V whole) {
    return bit_cast<V>(bit_cast<Bits>(whole + (kRounder + kExponentBias)) << kMantissaBits);
  };
  const V half = (n * Real{0.5} + kRounder) - kRounder;
  return series * two_to(half) * two_to(n - half);
}

template <class Real, int N>
Vector<Real, N> exponential(Vector<Real, N> x) {
  return exponential_of<Real, Vector<Conditional<kSame<Real, float>, u32, u64>, N>>(x);
}

template <int N>
Vector<float, N> logistic(Vector<float, N> x) {
  return 1.0F / (1.0F + exponential(-x));
}

/// Near 0 the logistic would cancel, so a Taylor series takes over.
template <class Bits, class V>
V hyperbolic_tangent_of(V x) {
  const V square = x * x;
  const auto series = x + x * square * (-1.0F / 3 + square * (2.0F / 15 - 17.0F / 315 * square));
  const V far = 2.0F * (1.0F / (1.0F + exponential_of<float, Bits>(-(2.0F * x)))) - 1.0F;
  return square < 0.0625F ? series : far;
}

template <int N>
Vector<float, N> hyperbolic_tangent(Vector<float, N> x) {
  return hyperbolic_tangent_of<Vector<u32, N>>(x);
}

}  // namespace structjit::kernels
