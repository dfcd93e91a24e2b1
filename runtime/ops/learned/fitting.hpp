#pragma once

#include <vector>

#include <structjit/learned_fft.hpp>

#include "runtime/ops/learned/goal.hpp"

namespace structjit::ops::learned {

/// Both give the twiddle of the goal over its gain.
std::vector<c64> train(const Stream& stream, const Goal& goal, bool bit_reversal,
                       const TrainingOptions& options);
std::vector<c64> factorize(const MatrixGoal& goal, bool bit_reversal);

/// Runs the butterfly's kernel on unit vectors.
Residual measure_residual(const Stream& stream, const Goal& goal,
                          const LearnedButterfly& butterfly);

}  // namespace structjit::ops::learned
