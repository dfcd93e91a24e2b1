#pragma once

#include <memory>
#include <vector>

#include "runtime/core/arithmetic.hpp"
#include "runtime/engine/config.hpp"
#include "runtime/engine/plan.hpp"
#include "runtime/ops/attention/cuda/plan.hpp"

// The tiers in which each warp multiplies by itself: Configs "mma", and "fma" for any GPU and type.
//
// A forward Config has the members of a WarpShape and `split`. A backward one has them once after
// "query_", for the kernel that owns queries, and once after "key_".
namespace structjit::sparse_attention {

/// A tile has `warps` times `strips` times 16 rows. It meets `step` tokens at a time, and shared
/// memory holds `stages` steps.
struct WarpShape {
  int warps;
  int strips;
  int step;
  int stages;

  [[nodiscard]] int rows() const { return warps * strips * 16; }

  [[nodiscard]] int shared_bytes(const AttentionProblem& bucket) const {
    const int line = static_cast<int>(round_up(bucket.head_dim, 16)) * size_of(bucket.dtype());
    const int terms = sizeof(kernels::RowTerms);
    return bucket.backward ? 2 * rows() * line + stages * step * (2 * line + terms)
                           : (rows() + 2 * stages * step) * line;
  }
};

std::vector<Config> warp_candidates(const AttentionProblem& bucket, const Target& target);
std::unique_ptr<const Plan> warp_plan(const AttentionProblem& bucket, const Config& config,
                                      const Target& target);

}  // namespace structjit::sparse_attention
