#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/ops/attention/plan.hpp"

namespace structjit::ops::attention {

/// Past this head dimension, a warp has no room for the gradients of both keys and values.
inline constexpr int kWidestForBothGradients = 128;

/// For the kernels that take each row alone. It follows the order of a dense tensor's heads.
kernels::TileOrder order_rows(std::int64_t batch, int heads, const kernels::TokenAxis& axis,
                              int rows);

/// What the GPU's tiers share: staging, the backward preprocess, and the split-KV combine.
class CudaPlan : public Plan {
 public:
  void issue(const void* operands, Launcher& launcher) const final;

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

  [[nodiscard]] const AttentionProblem& bucket() const { return bucket_; }

  /// For TileLimits. It is about half of the L2 cache.
  [[nodiscard]] std::int64_t cache_bytes() const { return multiprocessors_ * (192 << 10); }

 private:
  void issue_aligned(kernels::AttentionArguments& arguments, Launcher& launcher) const;

  AttentionProblem bucket_;
  std::int64_t multiprocessors_;
  int split_;
  std::size_t copy_ = 0;
  std::size_t preprocess_ = 0;
  std::size_t merge_ = 0;
};

}  // namespace structjit::ops::attention
