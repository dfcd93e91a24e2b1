#pragma once

#include <vector>

#include "runtime/ops/fft/schema.hpp"

namespace structjit::ops::fft {

/// The `fixed` Configs of a bucket that has its `n`. None, if a line does not fit on chip.
std::vector<Config> fixed_candidates(const TransformProblem& bucket, const Target& target);

}  // namespace structjit::ops::fft
