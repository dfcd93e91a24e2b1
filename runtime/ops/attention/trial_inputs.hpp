#pragma once

#include "runtime/ops/attention/reference.hpp"

namespace structjit::ops::attention {

/// Seeded inputs of the forward pass, for a Problem like `problem` that takes no more than a
/// fraction of a second.
Reference make_up_inputs(const AttentionProblem& problem, Trial& trial);

/// Adds what the backward pass takes besides.
void make_up_results(Reference& call, Trial& trial);

/// Of q and of k, with rows of `width`.
Dims query_shape(const Reference& call, std::int64_t width);
Dims key_shape(const Reference& call, std::int64_t width);

}  // namespace structjit::ops::attention
