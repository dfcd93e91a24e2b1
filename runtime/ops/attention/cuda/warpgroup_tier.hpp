#pragma once

#include <memory>
#include <vector>

#include "runtime/engine/config.hpp"
#include "runtime/engine/plan.hpp"
#include "runtime/ops/attention/cuda/plan.hpp"

// The warp-specialised tier, after FlashAttention-3: sm_90a, 16-bit types.
//
//   wgmma         The forward pass: a WarpgroupShape, and `split`. Or the repeatable backward pass:
//                 one after "query_", for the dQ kernel, and one after "key_", for dK and dV.
//   wgmma_summed  The backward pass in one kernel: a WarpgroupShape after "key_".
//
// A Config calls the warpgroups `groups`. With `tickets` the tile scheduler is dynamic: blocks take
// tiles as they become free, which costs the clearing of a counter.
namespace structjit::ops::attention {

/// What a kernel computes. From `values` on, K and V are resident.
enum class WarpgroupPass { forward, queries, values, keys, keys_and_values, all_gradients };

/// The pass that gives the keys' gradient in the repeatable backward. If it is `keys`, another
/// gives that of the values.
inline WarpgroupPass key_pass_for(const AttentionProblem& bucket) {
  return bucket.head_dim <= kWidestForBothGradients ? WarpgroupPass::keys_and_values
                                                    : WarpgroupPass::keys;
}

/// A tile has 64 rows for each warpgroup, and `step` tokens are streamed at a time.
struct WarpgroupShape {
  int warpgroups;
  int step;
  int tile_stages;
  int stages;
  int blocks;  ///< On one multiprocessor.

  [[nodiscard]] int rows() const { return 64 * warpgroups; }

  /// The forward pass uses values a round later than keys, and so holds them for one more stage.
  [[nodiscard]] int v_or_do_stages(WarpgroupPass pass) const {
    return stages + (pass == WarpgroupPass::forward ? 1 : 0);
  }
  [[nodiscard]] int padded_dim(const AttentionProblem& bucket, WarpgroupPass pass) const;
  [[nodiscard]] int shared_bytes(const AttentionProblem& bucket, WarpgroupPass pass) const;
};

/// There may be none.
std::vector<Config> warpgroup_candidates(const AttentionProblem& bucket, const Target& target);
std::unique_ptr<const Plan> warpgroup_plan(const AttentionProblem& bucket, const Config& config,
                                           const Target& target);

}  // namespace structjit::ops::attention
