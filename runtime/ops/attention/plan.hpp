#pragma once

#include <cstdint>

#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/plan.hpp"
#include "runtime/ops/attention/schema.hpp"

// What the Plans of every back end and tier share.
namespace structjit::ops::attention {

/// The members of the Config of a kernel that knows nothing of masks or scores.
KernelSource row_source_for(const AttentionProblem& bucket);

/// Passes the users' functions to the kernels, and finishes the gradients that are scattered.
class AttentionPlan : public Plan {
 public:
  void issue(const void* operands, Launcher& launcher) const final;

 protected:
  AttentionPlan(const AttentionProblem& bucket, const Target& target);

  virtual void issue_kernels(const kernels::AttentionArguments& arguments,
                             Launcher& launcher) const = 0;

  [[nodiscard]] const AttentionProblem& bucket() const { return bucket_; }

  /// The members of a kernel's Config that follow from the Problem alone.
  [[nodiscard]] KernelSource source() const;

  /// Whether the kernel that gives the keys' gradient must run.
  [[nodiscard]] bool needs_key_kernel(const kernels::AttentionArguments& arguments) const {
    return arguments.grad_k.data != nullptr || has_capture_gradients_ ||
           bucket_.has_bias_gradient();
  }

 private:
  void fill_unused(const kernels::AttentionArguments& call, Launcher& launcher) const;

  AttentionProblem bucket_;
  bool has_capture_gradients_;
  common::CaptureSums sums_;
  std::size_t round_sums_ = 0;
  std::size_t fill_unused_ = 0;
};

/// Calls `launch` with the arguments of a kernel that was made from AttentionPlan::source.
template <class Launch>
void with_functions(const kernels::AttentionArguments& arguments, const Launch& launch) {
  if (arguments.functions == nullptr) {
    launch(arguments);
  } else {
    launch(kernels::ArgumentsWithFunctions{arguments, *arguments.functions});
  }
}

/// What a kernel can take as one tile.
struct TileLimits {
  int rows;
  /// The most heads of one group that it can put in those rows.
  int heads;
  /// How many bytes of what the tiles meet should be in use at once.
  std::int64_t cache_bytes;
  std::int64_t resident_blocks = 0;  ///< On a GPU, about how many run at once.
};

/// Cuts the queries into as few tiles as it can, none of which spans two rows of a block mask. The
/// keys are not split.
kernels::TileOrder order_queries(const AttentionProblem& bucket,
                                 const kernels::AttentionArguments& arguments, TileLimits limits);

/// A tile of keys has one head.
kernels::TileOrder order_keys(const AttentionProblem& bucket,
                              const kernels::AttentionArguments& arguments, TileLimits limits);

/// Dense scratch with `size` elements for each token of `axis`, in each head.
kernels::HeadTensor scratch_rows(Launcher& launcher, std::int64_t batch, int heads,
                                 const kernels::TokenAxis& axis, std::int64_t size,
                                 int element_bytes);

inline void allocate_lse_delta(kernels::AttentionArguments& arguments, Launcher& launcher) {
  arguments.lse_delta = scratch_rows(launcher, arguments.batch, arguments.heads, arguments.queries,
                                     1, sizeof(kernels::LseDelta));
}

}  // namespace structjit::ops::attention
