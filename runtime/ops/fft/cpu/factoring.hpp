#pragma once

#include <cstdint>
#include <optional>

#include "fft/cpu/matrix_shape.hpp"

namespace structjit::fourier {

/// The fastest matrix of `points`, if one is faster than a chirp's two transforms of
/// `chirp_points`.
std::optional<kernels::MatrixShape> best_matrix(int points, std::int64_t chirp_points, int lanes);

}  // namespace structjit::fourier
