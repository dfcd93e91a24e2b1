#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "runtime/engine/config.hpp"
#include "runtime/engine/plan.hpp"
#include "runtime/ops/attention/plan.hpp"

namespace structjit::ops::attention {

/// Past this head dimension, a warp has no room for the gradients of both keys and values.
inline constexpr int kWidestForBothGradients = 128;

/// For the kernels that take each row alone. It follows the order of a dense tensor's heads.
kernels::TileOrder order_rows(std::int64_t batch, int heads, const kernels::TokenAxis& axis,
                              int rows);

/// What the GPU's tiers share: staging, the backward preprocess, and the split-KV combine.
class CudaPlan : public AttentionPlan {
 protected:
  /// The keys of a forward pass are split until each multiprocessor has about `split` blocks. With
  /// 0 they never are.
  CudaPlan(const AttentionProblem& bucket, const Target& target, int split);

  // The tensors that these get have vector-aligned rows. Going backward, `lse_delta` has its
  // scratch.
  virtual void forward(kernels::AttentionArguments& arguments, Launcher& launcher) const = 0;
  virtual void backward(kernels::AttentionArguments& arguments, Launcher& launcher) const = 0;

  /// Fills in `lse_delta`, for a backward pass with no dQ kernel.
  void preprocess(const kernels::AttentionArguments& arguments, Launcher& launcher) const;

  /// Sets `order.splits`, and takes scratch for the splits. They are joined after `forward`.
  void split_keys(kernels::AttentionArguments& arguments, Launcher& launcher) const;

  /// For TileLimits. It is about half of the L2 cache.
  [[nodiscard]] std::int64_t cache_bytes() const { return multiprocessors_ * (192 << 10); }

 private:
  void issue_kernels(const kernels::AttentionArguments& given, Launcher& launcher) const final;
  void issue_aligned(kernels::AttentionArguments& arguments, Launcher& launcher) const;

  std::int64_t multiprocessors_;
  int split_;
  std::size_t copy_ = 0;
  std::size_t preprocess_ = 0;
  std::size_t merge_ = 0;
};

// The tiers in which each warp multiplies by itself: Configs "mma", and "fma" for any GPU and type.
//
// A forward Config has the members of a WarpShape and `split`. A backward one has them once after
// "query_", for the dQ kernel, and once after "key_".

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

// The warp-specialised tier, after FlashAttention-3: sm_90a, 16-bit types.
//
//   wgmma         The forward pass: a WarpgroupShape, and `split`. Or the repeatable backward pass:
//                 one after "query_", for the dQ kernel, and one after "key_", for dK and dV.
//   wgmma_summed  The backward pass in one kernel: a WarpgroupShape after "key_".
//
// A Config calls the warpgroups `groups`. With `tickets` the tile scheduler is dynamic: blocks take
// tiles as they become free, which costs the clearing of a counter.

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

std::unique_ptr<const Plan> warpgroup_plan(const AttentionProblem& bucket, const Config& config,
                                           const Target& target);

}  // namespace structjit::ops::attention
