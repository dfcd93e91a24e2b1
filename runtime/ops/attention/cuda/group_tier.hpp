#pragma once

#include <memory>
#include <vector>

#include "runtime/engine/config.hpp"
#include "runtime/engine/plan.hpp"
#include "runtime/ops/attention/cuda/plan.hpp"

// The tier in which groups of four warps multiply and another warp feeds them: sm_90a, 16-bit
// types.
//
//   wgmma         The forward pass: a GroupShape, and `split`. Or the repeatable backward pass: one
//                 after "query_", for the kernel that owns queries, and one after "key_".
//   wgmma_summed  The backward pass in one kernel that owns keys: a GroupShape after "key_".
//
// With `tickets`, blocks take tiles as they become free, which costs the clearing of a counter.
namespace structjit::ops::attention {

/// What a kernel computes. From `values` on, it owns keys.
enum class GroupPass { forward, queries, values, keys, keys_and_values, all_gradients };

/// The pass that gives the keys' gradient in the repeatable backward. If it is `keys`, another
/// gives that of the values.
inline GroupPass key_pass_for(const AttentionProblem& bucket) {
  return bucket.head_dim <= kWidestForBothGradients ? GroupPass::keys_and_values : GroupPass::keys;
}

/// A tile has 64 rows for each group, and meets `step` tokens at a time.
struct GroupShape {
  int groups;
  int step;
  int tile_stages;
  int stages;
  int blocks;  ///< On one multiprocessor.

  [[nodiscard]] int rows() const { return 64 * groups; }

  /// The forward pass uses values a round later than keys, and so holds them for one more stage.
  [[nodiscard]] int second_stages(GroupPass pass) const {
    return stages + (pass == GroupPass::forward ? 1 : 0);
  }
  [[nodiscard]] int padded_dim(const AttentionProblem& bucket, GroupPass pass) const;
  [[nodiscard]] int shared_bytes(const AttentionProblem& bucket, GroupPass pass) const;
};

/// There may be none.
std::vector<Config> group_candidates(const AttentionProblem& bucket, const Target& target);
std::unique_ptr<const Plan> group_plan(const AttentionProblem& bucket, const Config& config,
                                       const Target& target);

}  // namespace structjit::ops::attention
