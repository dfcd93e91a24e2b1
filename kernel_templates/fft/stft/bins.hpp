#pragma once

#include "fft/stft/arguments.hpp"
#include "kit/numbers.hpp"

// The arithmetic of a frame's frequencies, for both back ends.
namespace structjit::kernels {

template <class Part>
struct MirroredBins {
  Complex<Part> low;
  Complex<Part> high;
};

/// Twice frequencies k and n/2 - k of n real samples, from those of the transform of their pairs.
/// `twiddle` is exp(-2 pi i k / n).
template <class Part>
MirroredBins<Part> separated(Complex<Part> own, Complex<Part> mirrored, Complex<Part> twiddle) {
  const Complex<Part> even = own + conjugate(mirrored);
  const Complex<Part> odd = twiddle * Complex<Part>(own.im + mirrored.im, mirrored.re - own.re);
  return {even + odd, conjugate(even - odd)};
}

/// The parts are scaled by a power of two where their squares would overflow or vanish.
template <class Real>
Real modulus(Complex<Real> value) {
  constexpr auto kLarge = static_cast<Real>(kSame<Real, float> ? 0x1p40 : 0x1p300);
  constexpr auto kGain = static_cast<Real>(kSame<Real, float> ? 0x1p90 : 0x1p600);
  const Real size = largest(value.re, -value.re) + largest(value.im, -value.im);
  const Real down = size > kLarge ? 1 / kGain : size < 1 / kLarge ? kGain : 1;
  const Real up = size > kLarge ? kGain : size < 1 / kLarge ? 1 / kGain : 1;
  const Real re = value.re * down;
  const Real im = value.im * down;
#ifdef __CUDACC__
  return sqrt(re * re + im * im) * up;
#else
  return __builtin_elementwise_sqrt(re * re + im * im) * up;
#endif
}

/// The magnitude or the power.
template <class Real>
Real detected(StftOutput output, Complex<Real> value) {
  return output == StftOutput::power ? value.re * value.re + value.im * value.im : modulus(value);
}

}  // namespace structjit::kernels
