#pragma once

#include <optional>

#include "core/tensor_checks.hpp"
#include "fft/steps/arguments.hpp"
#include "runtime/engine/plan.hpp"

namespace structjit::ops::fft {

/// A checked call of welch or of its backward pass.
struct WelchCall {
  DType real;
  int axis;
  kernels::SignalCount count;
  bool median;
  std::optional<TensorView<void>> twiddle;
  /// For all the segments of all the signals, with no scratch memory yet.
  kernels::StepArguments whole;
};

void estimate_power(Launcher& launcher, const WelchCall& call);
/// `count` numbers `grad_x`.
void propagate_power(Launcher& launcher, const WelchCall& call, kernels::SignalCount count,
                     const kernels::Signals& grad_x);

}  // namespace structjit::ops::fft
