#pragma once

#include <cstdint>

#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/plan.hpp"
#include "runtime/ops/attention/schema.hpp"

// What the Plans of every back end and tier share.
namespace structjit::ops::attention {

/// The members of a kernel's Config that follow from the Problem alone.
KernelSource source_for(const AttentionProblem& bucket);

/// The same for a kernel that knows nothing of masks or scores.
KernelSource row_source_for(const AttentionProblem& bucket);

/// What a kernel can take as one tile.
struct TileLimits {
  int rows;
  /// The most heads of one group that it can put in those rows.
  int heads;
  /// How many bytes of what the tiles meet should be in use at once.
  std::int64_t cache_bytes;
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

inline bool wants_key_gradients(const kernels::AttentionArguments& arguments) {
  return arguments.grad_k.data != nullptr || arguments.grad_v.data != nullptr;
}

}  // namespace structjit::ops::attention
