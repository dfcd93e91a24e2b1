#pragma once

#include "fft/arguments.hpp"

namespace structjit::kernels {

/// What a pass makes of a convolution's sum. `other()` reads the element that goes with it.
template <ConvolutionPass kPass, class Real, class Other>
Real activate(Real x, const Other& other) {
  if constexpr (kPass == ConvolutionPass::plain) return x;
  const Real below = erfc(x * static_cast<Real>(-0.70710678118654752440)) / 2;
  if constexpr (kPass == ConvolutionPass::gelu) return x * below;
  const Real density = exp(-x * x / 2) * static_cast<Real>(0.39894228040143267794);
  return other() * (below + x * density);
}

}  // namespace structjit::kernels
