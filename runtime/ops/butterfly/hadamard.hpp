#pragma once

#include "runtime/engine/operation.hpp"
#include "runtime/ops/butterfly/schema.hpp"

namespace structjit::ops::butterfly {

/// The real types come first among the names.
inline constexpr std::tuple kHadamardFields{
    choice_field("dtype", &HadamardProblem::dtype, std::span(kDTypeNames).first(4)),
    flag_field("unaligned", &HadamardProblem::unaligned),
    size_field("size", &HadamardProblem::size, kLargestSize),
    count_field("rows", &HadamardProblem::rows)};

extern const OperationOf<HadamardProblem, kHadamardFields> kHadamardTransform;
extern const Schema kHadamardSchema;

/// Fills in the CPU's workers, for rows of `size`.
void share_rows(Launcher& launcher, kernels::HadamardArguments& arguments, std::int64_t size,
                DType dtype);

std::vector<Config> cuda_candidates(const HadamardProblem& bucket, const Target& target);
std::vector<Config> cpu_candidates(const HadamardProblem& bucket, const Target& target);
std::unique_ptr<const Plan> cuda_plan(const HadamardProblem& bucket, const Config& config,
                                      const Target& target);
std::unique_ptr<const Plan> cpu_plan(const HadamardProblem& bucket, const Config& config,
                                     const Target& target);

}  // namespace structjit::ops::butterfly
