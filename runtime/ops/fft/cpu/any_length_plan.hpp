#pragma once

#include "runtime/ops/fft/operation.hpp"

namespace structjit::fourier {

/// For a padded bucket. Each call is factored or becomes a chirp, whichever suits its length.
std::unique_ptr<const Plan> any_length_plan(const TransformProblem& bucket, const Config& config);

}  // namespace structjit::fourier
