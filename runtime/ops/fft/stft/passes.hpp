#pragma once

#include "core/dtype.hpp"
#include "core/tensor_checks.hpp"
#include "fft/stft/arguments.hpp"
#include "runtime/engine/plan.hpp"

// The passes of stft and istft, from the fused kernel or else from steps and transforms.
namespace structjit::ops::fft {

/// A checked call. In a backward pass it has `x`, and the gradient of `y`.
struct StftCall : kernels::StftArguments {
  DType real;
  bool complex_samples;
  bool one_sided;
  kernels::StftOutput output;
};

/// Either may be absent.
struct StftGradients {
  kernels::Signals x;
  const Argument& window;
};

void stft(Launcher& launcher, const StftCall& call);
void stft_backward(Launcher& launcher, const StftCall& call, const StftGradients& gradients);

void istft(Launcher& launcher, const StftCall& call);
void istft_backward(Launcher& launcher, const StftCall& call, const StftGradients& gradients);

}  // namespace structjit::ops::fft
