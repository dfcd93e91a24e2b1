#pragma once

#include "kit/numbers.hpp"
#include "kit/user/arguments.hpp"
#include "kit/user/dual.hpp"

// The functions that users' code may call, on integers, reals and dual numbers. They give what
// PyTorch's do, derivatives included.
namespace structjit::kernels::user {

template <class T>
inline constexpr bool kIsReal = kSame<T, float> || kSame<T, double> || kIsDual<T>;

/// What an argument is computed as, when it must be real.
template <class T>
using AsReal = Conditional<kIsReal<T>, T, float>;

template <class A, class B>
using Common = decltype(A() + B());

namespace plain {

#ifdef __CUDACC__
#define STRUCTJIT_FROM_LIBM(name)                     \
  inline float name(float x) { return ::name##f(x); } \
  inline double name(double x) { return ::name(x); }
STRUCTJIT_FROM_LIBM(exp)
STRUCTJIT_FROM_LIBM(tanh)
inline float pow(float x, float y) { return ::powf(x, y); }
inline double pow(double x, double y) { return ::pow(x, y); }
#else
#define STRUCTJIT_FROM_LIBM(name)                               \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
// These have no call or branch, so a loop over them is vectorised.
inline float exp(float x) { return exponential_of<float, u32>(x); }
inline double exp(double x) { return exponential_of<double, u64>(x); }
inline float tanh(float x) { return hyperbolic_tangent_of<u32>(x); }
inline double tanh(double x) { return __builtin_tanh(x); }
inline float pow(float x, float y) { return __builtin_powf(x, y); }
inline double pow(double x, double y) { return __builtin_pow(x, y); }
#endif

STRUCTJIT_FROM_LIBM(expm1)
STRUCTJIT_FROM_LIBM(log)
STRUCTJIT_FROM_LIBM(log1p)
STRUCTJIT_FROM_LIBM(log2)
STRUCTJIT_FROM_LIBM(sqrt)
STRUCTJIT_FROM_LIBM(sin)
STRUCTJIT_FROM_LIBM(cos)
STRUCTJIT_FROM_LIBM(erf)
STRUCTJIT_FROM_LIBM(fabs)
STRUCTJIT_FROM_LIBM(floor)
STRUCTJIT_FROM_LIBM(ceil)
STRUCTJIT_FROM_LIBM(trunc)
STRUCTJIT_FROM_LIBM(rint)
#undef STRUCTJIT_FROM_LIBM

inline double logaddexp(double x, double y) {
  // Equal infinities have no difference.
  return (x > y ? x : y) + log1p(exp(-fabs(x == y ? 0 : x - y)));
}

/// A dozen instructions on a GPU, since a scan of it must keep up with memory.
inline float logaddexp(float x, float y) {
#ifdef __CUDACC__
  // Equal infinities differ by NaN, which saturates to 0.
  const float ratio = __saturatef(exp2_approx(fabsf(x - y) * -1.442695041F));
  const float larger = max_or_nan(x, y);
#else
  const float ratio = exp(-fabs(x == y ? 0 : x - y));
  const float larger = x > y ? x : y;
#endif
  // A minimax fit of log1p(ratio) / ratio on [0, 1], within 2.6e-7 of it and exact at 0.
  float series = -0.008778943F * ratio + 0.044986602F;
  series = series * ratio - 0.109022856F;
  series = series * ratio + 0.17847204F;
  series = series * ratio - 0.24536864F;
  series = series * ratio + 0.33284065F;
  series = series * ratio - 0.4999818F;
  series = series * ratio + 1;
  return series * ratio + larger;
}

}  // namespace plain

/// Defines `name` from its value y at a real x, and its derivative there.
#define STRUCTJIT_FUNCTION(name, value, derivative)                     \
  template <class Number>                                               \
  AsReal<Number> name(Number given) {                                   \
    const auto x = detach(AsReal<Number>(given));                       \
    using T = decltype(+x);                                             \
    const T y = value;                                                  \
    if constexpr (kIsDual<Number>) return {y, given.times(derivative)}; \
    return y;                                                           \
  }

STRUCTJIT_FUNCTION(exp, plain::exp(x), y)
STRUCTJIT_FUNCTION(expm1, plain::expm1(x), y + 1)
STRUCTJIT_FUNCTION(log, plain::log(x), 1 / x)
STRUCTJIT_FUNCTION(log1p, plain::log1p(x), 1 / (1 + x))
STRUCTJIT_FUNCTION(log2, plain::log2(x), T(1.4426950408889634) / x)
STRUCTJIT_FUNCTION(sqrt, plain::sqrt(x), T(0.5) / y)
STRUCTJIT_FUNCTION(rsqrt, 1 / plain::sqrt(x), T(-0.5) * y * y * y)
STRUCTJIT_FUNCTION(sin, plain::sin(x), plain::cos(x))
STRUCTJIT_FUNCTION(cos, plain::cos(x), -plain::sin(x))
STRUCTJIT_FUNCTION(tanh, plain::tanh(x), 1 - y * y)
STRUCTJIT_FUNCTION(sigmoid, 1 / (1 + plain::exp(-x)), (1 - y) * y)
STRUCTJIT_FUNCTION(erf, plain::erf(x), T(1.1283791670955126) * plain::exp(-x * x))
STRUCTJIT_FUNCTION(floor, plain::floor(x), 0)
STRUCTJIT_FUNCTION(ceil, plain::ceil(x), 0)
STRUCTJIT_FUNCTION(trunc, plain::trunc(x), 0)
STRUCTJIT_FUNCTION(round, plain::rint(x), 0)
#undef STRUCTJIT_FUNCTION

template <class Number>
auto abs(Number x) {
  if constexpr (kIsDual<Number>) {
    return Number(plain::fabs(x.value), x.times(x.value > 0 ? 1 : x.value < 0 ? -1 : 0));
  } else if constexpr (kIsReal<Number>) {
    return plain::fabs(x);
  } else {
    return x < 0 ? -x : +x;
  }
}

template <class A, class B>
AsReal<Common<A, B>> pow(A base, B exponent) {
  using Result = AsReal<Common<A, B>>;
  const Result a = base;
  const Result b = exponent;
  const auto x = detach(a);
  const auto p = detach(b);
  const auto y = plain::pow(x, p);
  if constexpr (kIsDual<Result>) {
    return {y, a.times(p == 0 ? 0 : p * plain::pow(x, p - 1)) +
                   b.times(x == 0 && p >= 0 ? 0 : y * plain::log(x))};
  }
  return y;
}

/// By squaring. A negative power of an integer other than 1 and -1 is 0.
template <class A, class B>
Common<A, B> integer_pow(A base, B exponent) {
  Common<A, B> x = base;
  Common<A, B> result = exponent < 0 && x * x != 1 ? 0 : 1;
  for (u64 rest = abs(exponent); rest != 0; rest /= 2, x *= x) result *= rest % 2 == 1 ? x : 1;
  return result;
}

/// Rounds a real to float, Half or BFloat, and keeps its type and its derivative.
template <class Narrow, class Number>
Number round_to(Number x) {
  const auto rounded = widen(narrow<Narrow>(static_cast<float>(detach(x))));
  if constexpr (kIsDual<Number>) return {rounded, x.slope};
  return rounded;
}

template <class A, class B>
Conditional<kSame<A, B>, A, Common<A, B>> where(bool condition, A if_true, B if_false) {
  using Result = Conditional<kSame<A, B>, A, Common<A, B>>;
  return condition ? Result(if_true) : Result(if_false);
}

/// A NaN wins. Equal numbers share the derivative.
template <class A, class B>
Common<A, B> max(A first, B second) {
  const Common<A, B> a = first;
  const Common<A, B> b = second;
  if constexpr (kIsDual<Common<A, B>>) {
    if (a == b) return {a.value, a.times(0.5) + b.times(0.5)};
  }
  return a > b || a != a ? a : b;
}

template <class A, class B>
Common<A, B> min(A first, B second) {
  if constexpr (kIsReal<Common<A, B>>) {
    return -max(-Common<A, B>(first), -Common<A, B>(second));
  } else {
    return smallest<Common<A, B>>(first, second);
  }
}

/// At either bound, the derivative is that of `x`.
template <class Number, class Low, class High>
auto clamp(Number x, Low low, High high) {
  const auto raised = where(x < low, low, x);
  return where(raised > high, high, raised);
}

template <class A, class B>
AsReal<Common<A, B>> logaddexp(A first, B second) {
  using Result = AsReal<Common<A, B>>;
  const Result a = first;
  const Result b = second;
  const auto x = detach(a);
  const auto y = detach(b);
  const auto sum = plain::logaddexp(x, y);
  if constexpr (kIsDual<Result>) {
    const auto difference = x == y ? 0 : x - y;
    // One minus the smaller share is rounded once, which matters in a long product of them.
    const auto less = sigmoid(-plain::fabs(difference));
    const bool is_a_less = difference < 0;
    return {sum, a.times(is_a_less ? less : 1 - less) + b.times(is_a_less ? 1 - less : less)};
  }
  return sum;
}

/// Python's `//`. An integer divided by 0 gives 0.
template <class A, class B>
Common<A, B> floor_div(A dividend, B divisor) {
  using Result = Common<A, B>;
  const Result a = dividend;
  const Result b = divisor;
  if constexpr (kIsReal<Result>) {
    return floor(a / b);
  } else if constexpr (kSame<B, CapturedInteger> && kSame<Result, int>) {
    const int flipped = static_cast<u32>(a) * static_cast<u32>(divisor.sign);
    const int below_zero = flipped >> 31;
    return divisor.reciprocal.quotient(flipped ^ below_zero) ^ below_zero;
  } else {
    // The processor would trap on either.
    if (b == 0 || b == -1) return a * b;
    return a / b - (a % b != 0 && (a < 0) != (b < 0));
  }
}

/// Python's `%`, which has the sign of the divisor.
template <class A, class B>
Common<A, B> floor_mod(A dividend, B divisor) {
  return dividend - floor_div(dividend, divisor) * divisor;
}

}  // namespace structjit::kernels::user
