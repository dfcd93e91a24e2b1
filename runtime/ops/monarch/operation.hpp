#pragma once

#include "runtime/engine/operation_of.hpp"
#include "runtime/ops/monarch/problem.hpp"

namespace structjit::monarch {

inline constexpr std::tuple kBlockFields{
    choice_field("dtype", &BlockProblem::dtype, kDTypeNames),
    flag_field("backward", &BlockProblem::backward),
    multiple_field("blocks", &BlockProblem::blocks, 1, kMostFeatures),
    multiple_field("outputs", &BlockProblem::outputs, 1, kMostFeatures),
    multiple_field("inputs", &BlockProblem::inputs, 1, kMostFeatures),
    flag_field("monarch", &BlockProblem::monarch),
    multiple_field("second_blocks", &BlockProblem::second_blocks, 1, kMostFeatures),
    multiple_field("second_outputs", &BlockProblem::second_outputs, 1, kMostFeatures),
    count_field("rows", &BlockProblem::rows)};

class BlockdiagMultiply final : public OperationOf<BlockProblem, kBlockFields> {
 public:
  [[nodiscard]] std::string_view name() const override { return "blockdiag_multiply"; }
  [[nodiscard]] std::vector<Config> candidates(const Problem& bucket,
                                               const Target& target) const override;
  [[nodiscard]] std::unique_ptr<const Plan> plan(const Problem& bucket, const Config& config,
                                                 const Target& target) const override;
  [[nodiscard]] double bytes_moved(const Problem& problem) const override;
  [[nodiscard]] std::shared_ptr<const void> set_up(const Problem& problem,
                                                   Trial& trial) const override;
};

inline constexpr BlockdiagMultiply kBlockdiagMultiply{};

}  // namespace structjit::monarch
