#pragma once

#include "runtime/engine/operation_of.hpp"
#include "runtime/ops/butterfly/problem.hpp"

namespace structjit::butterfly {

inline constexpr std::tuple kButterflyFields{
    choice_field("dtype", &ButterflyProblem::dtype, kDTypeNames),
    flag_field("wide_twiddle", &ButterflyProblem::wide_twiddle),
    flag_field("backward", &ButterflyProblem::backward),
    flag_field("grad_twiddle", &ButterflyProblem::grad_twiddle),
    flag_field("shared_input", &ButterflyProblem::shared_input),
    flag_field("decreasing", &ButterflyProblem::decreasing),
    flag_field("base4", &ButterflyProblem::base4),
    choice_field("blocks", &ButterflyProblem::blocks, kBlocksNames),
    flag_field("unaligned", &ButterflyProblem::unaligned),
    size_field("size", &ButterflyProblem::size, kLargestSize),
    count_field("rows", &ButterflyProblem::rows),
    count_field("stacks", &ButterflyProblem::stacks)};

extern const OperationOf<ButterflyProblem, kButterflyFields> kButterflyMultiply;

// Each of these has a file of its own.
std::vector<Config> cuda_candidates(const ButterflyProblem& bucket, const Target& target);
std::vector<Config> cpu_candidates(const ButterflyProblem& bucket, const Target& target);
std::unique_ptr<const Plan> cuda_plan(const ButterflyProblem& bucket, const Config& config,
                                      const Target& target);
std::unique_ptr<const Plan> cpu_plan(const ButterflyProblem& bucket, const Config& config,
                                     const Target& target);
std::shared_ptr<const void> set_up_trial(const ButterflyProblem& problem, Trial& trial);

}  // namespace structjit::butterfly
