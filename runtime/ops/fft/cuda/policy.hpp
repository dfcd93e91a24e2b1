#pragma once

#include <algorithm>

#include "runtime/ops/fft/schema.hpp"

namespace structjit::ops::fft {

/// The length of the complex transforms that serve a Problem. A chirp leaves half of its own empty.
inline std::int64_t complex_points(const TransformProblem& bucket) {
  if (bucket.padded || bucket.points == 1) return std::max<std::int64_t>(bucket.points, 2);
  return bucket.kind <= kernels::TransformKind::ifft ? bucket.points : bucket.points / 2;
}

}  // namespace structjit::ops::fft
