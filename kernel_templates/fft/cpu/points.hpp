#pragma once

#include "fft/cpu/arguments.hpp"
#include "kit/cpu/access.hpp"

// The complex arithmetic and arrays of the CPU transforms.
namespace structjit::kernels {

template <class Part, class Factor>
Complex<Part> scaled(Complex<Part> value, Factor factor) {
  return {value.re * factor, value.im * factor};
}

/// As Complex's own product, which is for two vectors. Here either may be a single number.
template <class A, class B = A>
auto product(Complex<A> a, Complex<B> b) {
  return Complex(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}

template <class Part>
Complex<Part> times_i(Complex<Part> value) {
  return {-value.im, value.re};
}

template <class Part, int... kLane>
Complex<Part> reversed(Complex<Part> value, Indices<int, kLane...>) {
  constexpr int kLast = sizeof...(kLane) - 1;
  return {__builtin_shufflevector(value.re, value.re, (kLast - kLane)...),
          __builtin_shufflevector(value.im, value.im, (kLast - kLane)...)};
}

/// exp(-2 pi i numerator / period).
template <class Real>
Complex<Real> root_of_unity(i64 numerator, i64 period) {
  // Whole quarter turns are taken off in integers, since a larger angle has a larger rounding
  // error.
  const i64 quarters = 4 * ((numerator % period + period) % period);
  const i64 nearest = (quarters + period / 2) / period;
  const i64 rest = nearest * period - quarters;
  const double angle =
      1.570796326794896619 * static_cast<double>(rest) / static_cast<double>(period);
  // Radix 3 cancels a constant only if the sine of 30 degrees is exactly a half.
  const double sine = 3 * rest == period ? 0.5 : 3 * rest == -period ? -0.5 : __builtin_sin(angle);
  Complex<Real> root{static_cast<Real>(__builtin_cos(angle)), static_cast<Real>(sine)};
  for (i64 turn = 0; turn < nearest; ++turn) root = {root.im, -root.re};
  return root;
}

/// The transform of up to 16 values, in registers.
template <int N, class Real, class Value>
[[gnu::always_inline]] void small_transform(Value* values) {
  if constexpr (N > 1) {
    // Those of 0 to 7 sixteenths of a turn.
    constexpr double kCosines[]{
        1, 0.92387953251128675613,  0.70710678118654752440,  0.38268343236508977173,
        0, -0.38268343236508977173, -0.70710678118654752440, -0.92387953251128675613};
    Value even[N / 2];
    Value odd[N / 2];
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      even[i] = values[2 * i];
      odd[i] = values[2 * i + 1];
    }
    small_transform<N / 2, Real>(even);
    small_transform<N / 2, Real>(odd);
#pragma unroll
    for (int k = 0; k < N / 2; ++k) {
      const int angle = 16 / N * k;
      const Complex<Real> root(kCosines[angle], -kCosines[angle < 4 ? 4 - angle : angle - 4]);
      const Value twiddled = angle == 0   ? odd[k]
                             : angle == 4 ? Value(odd[k].im, -odd[k].re)
                                          : odd[k] * broadcast<Value>(root);
      values[k] = even[k] + twiddled;
      values[k + N / 2] = even[k] - twiddled;
    }
  }
}

/// Complex numbers whose two parts lie apart.
template <class Real>
struct Split {
  Real* re;
  Real* im;

  /// Array number `index` of those, each of `points`, that start at `memory`.
  static Split in(const void* memory, i64 index, i64 points) {
    Real* first = static_cast<Real*>(const_cast<void*>(memory)) + 2 * index * part_size(points);
    return {first, first + part_size(points)};
  }

  Complex<Real> operator[](i64 position) const { return {re[position], im[position]}; }
  void set(i64 position, Complex<Real> value) const {
    re[position] = value.re;
    im[position] = value.im;
  }

  template <int N>
  Complex<Vector<Real, N>> load(i64 position) const {
    return {load_lanes<N>(re + position), load_lanes<N>(im + position)};
  }
  template <int N>
  void store(i64 position, Complex<Vector<Real, N>> value) const {
    store_lanes<N>(re + position, value.re);
    store_lanes<N>(im + position, value.im);
  }

  Split swapped() const { return {im, re}; }
};

}  // namespace structjit::kernels
