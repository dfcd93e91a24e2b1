#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "runtime/engine/config.hpp"
#include "runtime/engine/plan.hpp"
#include "runtime/ops/attention/plan.hpp"

namespace structjit::ops::attention {

/// For the kernels that take each row alone. It follows the order of a dense tensor's heads.
kernels::TileOrder order_rows(std::int64_t batch, int heads, const kernels::TokenAxis& axis,
                              int rows);

/// Whether a kernel on the device lists the tiles. Then sequences of any lengths keep every
/// multiprocessor busy, at the cost of one more launch. Few or short decodes cannot be so uneven.
inline bool is_scheduled(const AttentionProblem& bucket) {
  return bucket.is_paged() && (bucket.lengths == Lengths::packed || bucket.batch_invariant ||
                               (bucket.batch >= 16 && bucket.keys > 2048));
}

/// Whether prompts and decodes may come together. Sequences of few queries then have a kernel of
/// their own, whose WarpShape and `split` follow "short_" in the Config.
inline bool is_mixed(const AttentionProblem& bucket) {
  return bucket.is_paged() && bucket.lengths == Lengths::packed;
}

// The tiers in which each warp multiplies by itself: Configs "mma", and "fma" for any GPU and type.
//
// A forward Config has the members of a WarpShape and `split`. A backward one has them once after
// "query_", for the dQ kernel, and once after "key_".

/// Past this sum of their widths, a warp has no room for the gradients of both keys and values.
inline constexpr int kWidestForBothGradients = 256;

/// A tile has `warps` times `strips` times 16 rows. It streams `step` tokens at a time, and shared
/// memory holds `stages` steps. `slices` warps share each row, so a block has that many times more.
struct WarpShape {
  int warps;
  int strips;
  int step;
  int stages;
  int slices = 1;

  static WarpShape in(const Config& config, std::string_view prefix);
  void add_to(Config& config, std::string_view prefix) const;

  [[nodiscard]] int rows() const { return warps * strips * 16; }
  [[nodiscard]] int slice_depth(std::int64_t width) const {
    return kernels::slice_depth(static_cast<int>(width), slices);
  }
  [[nodiscard]] int shared_bytes(const AttentionProblem& bucket) const;

  [[nodiscard]] KernelInstance instantiate(const AttentionProblem& bucket, const Config& config,
                                           KernelSource source, std::string_view name) const;
};

/// What the GPU's tiers share: staging, the schedule, and the kernels that take each row alone.
class CudaPlan : public AttentionPlan {
 protected:
  CudaPlan(const AttentionProblem& bucket, const Config& config, const Target& target);

  // The tensors that these get have vector-aligned rows. Going forward `order` is set, and going
  // backward `lse_delta` has its scratch.
  virtual void forward(const kernels::AttentionArguments& arguments, Launcher& launcher) const = 0;
  virtual void backward(kernels::AttentionArguments& arguments, Launcher& launcher) const = 0;
  [[nodiscard]] virtual TileLimits forward_limits() const = 0;

  [[nodiscard]] KernelSource cuda_source() const {
    return source().flag("kScheduled", is_scheduled(bucket()));
  }

  /// Fills in `lse_delta`, for a backward pass with no dQ kernel.
  void preprocess(const kernels::AttentionArguments& arguments, Launcher& launcher) const;

  /// Launches a kernel that was made from `source`, with a block for each place in `order`.
  static void launch_tiles(std::size_t kernel, const kernels::AttentionArguments& arguments,
                           Launcher& launcher);

  /// Sets the order of a dK/dV kernel, and calls `launch`. With few KV heads it gets replicas of
  /// them, whose gradients are summed afterwards.
  void launch_keys(kernels::AttentionArguments arguments, const TileLimits& limits,
                   Launcher& launcher,
                   const std::function<void(const kernels::AttentionArguments&)>& launch) const;

  /// They keep to about a quarter of the L2 cache. `blocks` run on each multiprocessor.
  [[nodiscard]] TileLimits limits_of(int rows, int heads, int blocks) const {
    return {rows, heads, multiprocessors_ * (96 << 10), multiprocessors_ * blocks};
  }
  [[nodiscard]] TileLimits limits_of(WarpShape shape) const {
    return limits_of(shape.rows(), shape.rows(), 2);
  }
  [[nodiscard]] std::int64_t multiprocessors() const { return multiprocessors_; }

 private:
  void issue_kernels(const kernels::AttentionArguments& given, Launcher& launcher) const final;
  void issue_aligned(kernels::AttentionArguments& arguments, Launcher& launcher) const;
  void issue_forward(kernels::AttentionArguments& arguments, Launcher& launcher) const;
  void issue_scheduled(kernels::AttentionArguments& arguments, Launcher& launcher) const;

  std::int64_t multiprocessors_;
  /// The keys of a forward pass are split until each multiprocessor has about this many blocks.
  /// With 0 they never are.
  int split_;
  int short_split_ = 0;
  WarpShape short_shape_{};
  std::size_t copy_ = 0;
  std::size_t preprocess_ = 0;
  std::size_t merge_ = 0;
  std::size_t schedule_ = 0;
  std::size_t short_ = 0;
  std::size_t clear_padding_ = 0;
  std::size_t sink_gradient_ = 0;
  std::size_t sum_replicas_ = 0;
};

std::unique_ptr<const Plan> warp_plan(const AttentionProblem& bucket, const Config& config,
                                      const Target& target);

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
  return bucket.head_dim + bucket.value_dim() <= kWidestForBothGradients
             ? WarpgroupPass::keys_and_values
             : WarpgroupPass::keys;
}

/// Whether the bias comes through shared memory, in calls where TMA can describe it.
inline bool has_bias_tiles(const AttentionProblem& bucket) {
  return (bucket.bias == BiasKind::data || bucket.bias == BiasKind::boolean) && bucket.block() == 0;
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
  /// Wider keys, or a bias, make better use of that room.
  [[nodiscard]] int v_or_do_stages(const AttentionProblem& bucket, WarpgroupPass pass) const {
    const bool has_room = bucket.head_dim <= bucket.value_dim() && !has_bias_tiles(bucket);
    return stages + (pass == WarpgroupPass::forward && has_room ? 1 : 0);
  }
  [[nodiscard]] int padded_dim(const AttentionProblem& bucket, WarpgroupPass pass) const;
  [[nodiscard]] int shared_bytes(const AttentionProblem& bucket, WarpgroupPass pass) const;
};

std::unique_ptr<const Plan> warpgroup_plan(const AttentionProblem& bucket, const Config& config,
                                           const Target& target);

}  // namespace structjit::ops::attention
