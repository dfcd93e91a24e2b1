#pragma once

#include "core/dtype.hpp"
#include "fft/stft/arguments.hpp"
#include "runtime/engine/plan.hpp"

// The passes of stft and istft, from the fused kernel or else from steps and transforms.
namespace structjit::ops::fft {

/// A checked call. In a backward pass its tensors are the gradients.
struct StftCall : kernels::StftArguments {
  DType real;
  bool complex_samples;
  bool one_sided;
  kernels::StftOutput output;
};

void stft(Launcher& launcher, const StftCall& call);
/// `x` is read only for the magnitude or the power.
void stft_backward(Launcher& launcher, const StftCall& call, const kernels::Signals& x);

void istft(Launcher& launcher, const StftCall& call);
void istft_backward(Launcher& launcher, const StftCall& call);

}  // namespace structjit::ops::fft
