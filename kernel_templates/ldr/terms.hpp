#pragma once

#include "kit/numbers.hpp"

// The arithmetic of a Multiply, for real and complex values alike.
namespace structjit::kernels::ldr {

template <class Real>
Real scaled(Real value, Real scale) {
  return value * scale;
}
template <class Real>
Complex<Real> scaled(Complex<Real> value, Real scale) {
  return {value.re * scale, value.im * scale};
}

/// `sign` multiplies the imaginary part of `b`.
template <class Real>
Real plus_product(Real sum, Real a, Real b, Real /*sign*/) {
  return a * b + sum;
}
template <class Real>
Complex<Real> plus_product(Complex<Real> sum, Complex<Real> a, Complex<Real> b, Real sign) {
  b.im *= sign;
  return {sum.re + a.re * b.re - a.im * b.im, sum.im + a.re * b.im + a.im * b.re};
}

}  // namespace structjit::kernels::ldr
