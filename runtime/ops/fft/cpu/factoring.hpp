#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "fft/cpu/matrix_shape.hpp"

namespace structjit::ops::fft {

/// The kind of Config that has one signal in each lane.
inline constexpr std::string_view kAbreast = "abreast";

/// The fastest matrix of `points`, if one is faster than a chirp's two transforms of
/// `chirp_points`. Short lengths always have one, since it is more accurate.
std::optional<kernels::MatrixShape> best_matrix(int points, std::int64_t chirp_points, int lanes);

/// For a signal in each of `lanes`. It is false if a prime factor is too large for a radix.
bool abreast_beats_chirp(int points, int lanes, std::int64_t chirp_points, int chirp_lanes);

}  // namespace structjit::ops::fft
