#pragma once

#include <memory>
#include <vector>

#include "runtime/engine/config.hpp"
#include "runtime/engine/plan.hpp"
#include "runtime/ops/attention/cuda/plan.hpp"

// The tiers in which each warp multiplies by itself: Configs "mma", and "fma" for any GPU and type.
//
// A forward Config has the members of a WarpShape and `split`. A backward one has them once after
// "query_", for the dQ kernel, and once after "key_".
namespace structjit::ops::attention {

/// A tile has `warps` times `strips` times 16 rows. It streams `step` tokens at a time, and shared
/// memory holds `stages` steps. `slices` warps share each row, so a block has that many times more.
struct WarpShape {
  int warps;
  int strips;
  int step;
  int stages;
  int slices = 1;

  [[nodiscard]] int rows() const { return warps * strips * 16; }

  [[nodiscard]] int slice_depth(const AttentionProblem& bucket) const {
    return kernels::slice_depth(static_cast<int>(bucket.head_dim), slices);
  }

  [[nodiscard]] int shared_bytes(const AttentionProblem& bucket) const {
    const int line = slices * slice_depth(bucket) * size_of(bucket.dtype());
    const int shares = slices == 1 ? 0 : slices * step * size_of(DType::f32);
    const int lse_delta = sizeof(kernels::LseDelta);
    return bucket.backward ? 2 * rows() * (line + shares) + stages * step * (2 * line + lse_delta)
                           : rows() * (line + shares) + 2 * stages * step * line;
  }
};

std::vector<Config> warp_candidates(const AttentionProblem& bucket, const Target& target);
std::unique_ptr<const Plan> warp_plan(const AttentionProblem& bucket, const Config& config,
                                      const Target& target);

}  // namespace structjit::ops::attention
