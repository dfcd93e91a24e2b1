#pragma once

#include "runtime/ops/fft/schema.hpp"

// DCT 1 and DST 1, as the rfft of a signal's even or odd extension.
namespace structjit::ops::fft {

/// Its Plan gets kernels::Type1Arguments.
extern const OperationOf<StepProblem, kStepFields> kType1Steps;

/// The length of the extension.
constexpr std::int64_t type1_period(bool is_sine, std::int64_t n) {
  return 2 * (is_sine ? n + 1 : n - 1);
}

/// The `edge_scale` of a DCT multiplies both ends of its output, and divides those of its input.
void transform_type1(Launcher& launcher, DType real, bool is_sine,
                     const kernels::TransformArguments& call);

}  // namespace structjit::ops::fft
