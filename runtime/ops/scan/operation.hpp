#pragma once

#include "runtime/engine/operation_of.hpp"
#include "runtime/ops/scan/problem.hpp"

namespace structjit::scan {

inline constexpr std::tuple kRecurrenceFields{
    choice_field("dtype", &RecurrenceProblem::dtype, kDTypeNames),
    flag_field("wide_c", &RecurrenceProblem::wide_c),
    flag_field("backward", &RecurrenceProblem::backward),
    flag_field("grad_c", &RecurrenceProblem::grad_c),
    flag_field("reverse", &RecurrenceProblem::reverse),
    flag_field("log_coefficients", &RecurrenceProblem::log_coefficients),
    choice_field("layout", &RecurrenceProblem::layout, kLayoutNames),
    choice_field("coefficients", &RecurrenceProblem::coefficients, kCoefficientsNames),
    flag_field("unaligned", &RecurrenceProblem::unaligned),
    flag_field("nested", &RecurrenceProblem::nested),
    count_field("sequences", &RecurrenceProblem::sequences),
    count_field("length", &RecurrenceProblem::length),
    count_field("channels", &RecurrenceProblem::channels)};

extern const OperationOf<RecurrenceProblem, kRecurrenceFields> kLinearRecurrence;

// Each of these has a file of its own.
std::vector<Config> cuda_candidates(const RecurrenceProblem& bucket, const Target& target);
std::vector<Config> cpu_candidates(const RecurrenceProblem& bucket, const Target& target);
std::unique_ptr<const Plan> cuda_plan(const RecurrenceProblem& bucket, const Config& config,
                                      const Target& target);
std::unique_ptr<const Plan> cpu_plan(const RecurrenceProblem& bucket, const Config& config,
                                     const Target& target);
std::shared_ptr<const void> set_up_trial(const RecurrenceProblem& problem, Trial& trial);

}  // namespace structjit::scan
