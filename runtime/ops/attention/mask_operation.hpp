#pragma once

#include "runtime/engine/operation_of.hpp"

namespace structjit::sparse_attention {

/// Building a block mask's lists on a device. A Plan's operands are kernels::BlockListArguments.
struct BlockMaskProblem {
  bool from_lists;
  std::int64_t blocks;  ///< Kept or not.
};

inline constexpr std::tuple kBlockMaskFields{
    flag_field("from_lists", &BlockMaskProblem::from_lists),
    count_field("blocks", &BlockMaskProblem::blocks)};

extern const OperationOf<BlockMaskProblem, kBlockMaskFields> kBlockMask;

}  // namespace structjit::sparse_attention
