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

extern const OperationOf<BlockProblem, kBlockFields> kBlockdiagMultiply;

std::vector<Config> cuda_candidates(const BlockProblem& bucket, const Target& target);
std::shared_ptr<const void> set_up_trial(const BlockProblem& problem, Trial& trial);

/// For the CPU's Config "strided", and for "fma", "mma" and "wgmma".
std::unique_ptr<const Plan> product_plan(const BlockProblem& bucket, const Config& config,
                                         const Target& target);
std::unique_ptr<const Plan> strided_plan(const BlockProblem& bucket, const Config& config,
                                         const Target& target);
/// For "fused" and "sliced".
std::unique_ptr<const Plan> row_tile_plan(const BlockProblem& bucket, const Config& config,
                                          const Target& target);
std::unique_ptr<const Plan> wide_rows_plan(const BlockProblem& bucket, const Config& config,
                                           const Target& target);
/// The shared memory of that Plan's kernel.
int wide_rows_bytes(const BlockProblem& bucket, int rows);
/// For "few_rows" and "vectors".
std::unique_ptr<const Plan> few_rows_plan(const BlockProblem& bucket, const Config& config,
                                          const Target& target);

}  // namespace structjit::monarch
