#pragma once

#include <memory>
#include <vector>

#include "runtime/engine/config.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/plan.hpp"
#include "runtime/ops/block_sparse/problem.hpp"

// The policies and Plans of each back end.
namespace structjit::block_sparse {

std::vector<Config> cpu_candidates(const SpmmProblem& bucket, const Target& target);
std::vector<Config> cpu_candidates(const SampledProblem& bucket, const Target& target);
std::vector<Config> cuda_candidates(const SpmmProblem& bucket, const Target& target);
std::vector<Config> cuda_candidates(const SampledProblem& bucket, const Target& target);

std::unique_ptr<const Plan> cpu_plan(const SpmmProblem& bucket, const Config& config,
                                     const Target& target);
std::unique_ptr<const Plan> cpu_plan(const SampledProblem& bucket, const Config& config,
                                     const Target& target);
std::unique_ptr<const Plan> cuda_plan(const SpmmProblem& bucket, const Config& config,
                                      const Target& target);
std::unique_ptr<const Plan> cuda_plan(const SampledProblem& bucket, const Config& config,
                                      const Target& target);

/// `Data`, `kTile`, `kBias` and `kActivation`, which every kernel of spmm takes.
KernelSource spmm_source(const SpmmProblem& bucket);

}  // namespace structjit::block_sparse
