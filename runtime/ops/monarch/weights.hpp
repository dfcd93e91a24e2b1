#pragma once

#include "core/tensor_checks.hpp"
#include "runtime/ops/monarch/schema.hpp"

namespace structjit::ops::monarch {

/// Checks the weights' shapes, and gives all of a Problem but its pass
/// and its rows. `second` may be absent.
BlockProblem problem_of_weights(const Argument& first, const Argument& second);

kernels::Matrices matrices_of(const Argument& weights);

}  // namespace structjit::ops::monarch
