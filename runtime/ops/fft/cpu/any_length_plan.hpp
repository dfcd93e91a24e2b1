#pragma once

#include "runtime/ops/fft/schema.hpp"

namespace structjit::ops::fft {

/// The kind of Config that has one signal in each lane.
inline constexpr std::string_view kAbreast = "abreast";

/// For a padded bucket, or signals abreast. Each call is factored or becomes a chirp, whichever
/// suits its length.
std::unique_ptr<const Plan> any_length_plan(const TransformProblem& bucket, const Config& config);

}  // namespace structjit::ops::fft
