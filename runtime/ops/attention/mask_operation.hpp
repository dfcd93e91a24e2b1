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

class BlockMaskOperation final : public OperationOf<BlockMaskProblem, kBlockMaskFields> {
 public:
  [[nodiscard]] std::string_view name() const override { return "block_mask"; }
  [[nodiscard]] std::vector<Config> candidates(const Problem& bucket,
                                               const Target& target) const override;
  [[nodiscard]] std::unique_ptr<const Plan> plan(const Problem& bucket, const Config& config,
                                                 const Target& target) const override;
  [[nodiscard]] double bytes_moved(const Problem& problem) const override;
  [[nodiscard]] std::shared_ptr<const void> set_up(const Problem& problem,
                                                   Trial& trial) const override;
};

inline constexpr BlockMaskOperation kBlockMask{};

}  // namespace structjit::sparse_attention
