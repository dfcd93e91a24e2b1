#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "runtime/ops/fft/several_axes.hpp"

// The Config `fused`, of a SeveralAxesProblem that has its `height` and `width`. A block has
// `threads` with `radix` points each, and `occupancy` blocks must fit on a multiprocessor.
namespace structjit::ops::fft {

inline constexpr std::string_view kFused = "fused";

/// Whether the kernel takes such images, and they are few enough bytes to stay in an L2 cache.
bool can_fuse(const SeveralAxesProblem& bucket);

/// Whether the call takes dense images along both axes, as they are, and any real axis is the last.
bool has_plain_images(const SeveralAxesCall& call, const SeveralAxesProblem& problem);

std::vector<Config> fused_candidates(const SeveralAxesProblem& bucket, const Target& target);
std::unique_ptr<const Plan> fused_plan(const SeveralAxesProblem& bucket, const Config& config,
                                       const Target& target);

}  // namespace structjit::ops::fft
