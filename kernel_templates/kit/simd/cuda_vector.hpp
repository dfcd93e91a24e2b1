#pragma once

#include "kit/basics.hpp"
#include "kit/ptx/math.hpp"

// The real arithmetic of a GPU thread. kit/simd/cpu_vector.hpp offers the same names.
namespace structjit::kernels {

template <class To, class From>
To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

inline float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
inline double multiply_add(double a, double b, double c) { return fma(a, b, c); }

// The compiler never fuses these with a later sum, which compensated arithmetic relies on.
inline float rounded_product(float a, float b) { return __fmul_rn(a, b); }
inline double rounded_product(double a, double b) { return __dmul_rn(a, b); }

/// Near 0, expf is off by up to two units, and a recurrence repeats that error at every step.
inline float accurate_exp(float x) {
  const float tail = fmaf(fmaf(fmaf(x, 1.0F / 120, 1.0F / 24), x, 1.0F / 6), x, 0.5F);
  return fabsf(x) < 0.125F ? fmaf(fmaf(tail, x, 1.0F), x, 1.0F) : expf(x);
}
inline double accurate_exp(double x) { return exp(x); }

/// N reals in one thread's registers.
template <class Real, int N>
struct Vector {
  Real lanes[N];

  Vector() = default;
  explicit Vector(Real value) : Vector(of([=](int) { return value; })) {}

  template <class LaneValue>
  static Vector of(const LaneValue& value_of) {
    Vector result;
#pragma unroll
    for (int lane = 0; lane < N; ++lane) result.lanes[lane] = value_of(lane);
    return result;
  }

  Real operator[](int lane) const { return lanes[lane]; }
  Real& operator[](int lane) { return lanes[lane]; }

  friend Vector operator-(Vector a) {
    return of([&](int i) { return -a[i]; });
  }
  friend Vector operator+(Vector a, Vector b) {
    return of([&](int i) { return a[i] + b[i]; });
  }
  friend Vector operator-(Vector a, Vector b) {
    return of([&](int i) { return a[i] - b[i]; });
  }
  friend Vector operator*(Vector a, Vector b) {
    return of([&](int i) { return rounded_product(a[i], b[i]); });
  }
  friend Vector multiply_add(Vector a, Vector b, Vector c) {
    return of([&](int i) { return fma(a[i], b[i], c[i]); });
  }
  /// What rounding took from `a * b`, exactly.
  friend Vector product_error(Vector a, Vector b) { return multiply_add(a, b, -(a * b)); }
  friend Vector magnitude(Vector a) {
    return of([&](int i) { return fabs(a[i]); });
  }
  /// Passes over a NaN.
  friend Vector larger(Vector a, Vector b) {
    return of([&](int i) { return fmax(a[i], b[i]); });
  }
  /// Keeps a NaN in `a`.
  friend Vector larger_or_nan(Vector a, Vector b) {
    return of([&](int i) { return a[i] < b[i] ? b[i] : a[i]; });
  }
  friend Vector logistic(Vector a) {
    return of([&](int i) { return __fdividef(1.0F, 1.0F + __expf(-a[i])); });
  }
  friend Vector hyperbolic_tangent(Vector a) {
    return of([&](int i) { return tanh(a[i]); });
  }
  friend Vector exponential(Vector a) {
    return of([&](int i) { return accurate_exp(a[i]); });
  }
  friend Vector sine(Vector a) {
    return of([&](int i) { return sin(a[i]); });
  }
  friend Vector cosine(Vector a) {
    return of([&](int i) { return cos(a[i]); });
  }
};

}  // namespace structjit::kernels
