#pragma once

#include "attention/arguments.hpp"
#include "runtime/engine/operation.hpp"

namespace structjit::ops::attention {

/// Building a block mask's lists on a device.
struct BlockMaskProblem {
  bool from_lists;
  std::int64_t blocks;  ///< Kept or not.
  const UserCode* mask_mod = nullptr;
};

struct BlockMaskOperands {
  kernels::BlockListArguments lists;
  kernels::ClassifyArguments blocks;  ///< With a function.
};

inline constexpr std::tuple kBlockMaskFields{
    flag_field("from_lists", &BlockMaskProblem::from_lists),
    count_field("blocks", &BlockMaskProblem::blocks),
    code_field("mask_mod", &BlockMaskProblem::mask_mod)};

extern const OperationOf<BlockMaskProblem, kBlockMaskFields> kBlockMask;
extern const Schema kListBlocksSchema;
extern const Schema kMergeListsSchema;
extern const Schema kClassifySchema;

/// Throws an Error that names the first argument of kClassifySchema that is wrong.
std::pair<BlockMaskProblem, BlockMaskOperands> describe_classify(const Call& call);

/// Without a function the CPU's Plan has no kernel. This spares it selection, which needs LLVM to
/// describe the CPU: a build for GPUs alone has none.
void prepare_host(const Stream& stream, const BlockMaskProblem& problem);

}  // namespace structjit::ops::attention
