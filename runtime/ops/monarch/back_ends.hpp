#pragma once

#include <memory>
#include <vector>

#include "runtime/engine/config.hpp"
#include "runtime/engine/plan.hpp"
#include "runtime/ops/monarch/problem.hpp"

namespace structjit::monarch {

std::vector<Config> cuda_candidates(const BlockProblem& bucket, const Target& target);

/// For the Configs "strided", on either back end, and "fma", "mma" and "wgmma".
std::unique_ptr<const Plan> product_plan(const BlockProblem& bucket, const Config& config,
                                         const Target& target);
/// For "fused" and "sliced".
std::unique_ptr<const Plan> row_tile_plan(const BlockProblem& bucket, const Config& config,
                                          const Target& target);
std::unique_ptr<const Plan> wide_rows_plan(const BlockProblem& bucket, const Config& config,
                                           const Target& target);
/// The shared memory of that Plan's kernel.
int wide_rows_bytes(const BlockProblem& bucket, int rows);
std::unique_ptr<const Plan> few_rows_plan(const BlockProblem& bucket, const Config& config,
                                          const Target& target);

}  // namespace structjit::monarch
