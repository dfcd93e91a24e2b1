#pragma once

#include "runtime/engine/operation.hpp"

namespace structjit::ops::attention {

/// Building a block mask's lists on a device. A Plan's operands are kernels::BlockListArguments.
struct BlockMaskProblem {
  bool from_lists;
  std::int64_t blocks;  ///< Kept or not.
};

inline constexpr std::tuple kBlockMaskFields{
    flag_field("from_lists", &BlockMaskProblem::from_lists),
    count_field("blocks", &BlockMaskProblem::blocks)};

extern const OperationOf<BlockMaskProblem, kBlockMaskFields> kBlockMask;
extern const Schema kListBlocksSchema;
extern const Schema kMergeListsSchema;

/// The CPU's Plan has no kernel. This spares it selection, which needs LLVM to describe the CPU: a
/// build for GPUs alone has none.
void prepare_host(const Stream& stream, const BlockMaskProblem& problem);

}  // namespace structjit::ops::attention
