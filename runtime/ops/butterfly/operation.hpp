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

class ButterflyMultiply final : public OperationOf<ButterflyProblem, kButterflyFields> {
 public:
  [[nodiscard]] std::string_view name() const override { return "butterfly_multiply"; }
  [[nodiscard]] std::vector<Config> candidates(const Problem& bucket,
                                               const Target& target) const override;
  [[nodiscard]] std::unique_ptr<const Plan> plan(const Problem& bucket, const Config& config,
                                                 const Target& target) const override;
  [[nodiscard]] double bytes_moved(const Problem& problem) const override;
  [[nodiscard]] std::shared_ptr<const void> set_up(const Problem& problem,
                                                   Trial& trial) const override;
};

inline constexpr ButterflyMultiply kButterflyMultiply{};

// Each of these has a file of its own.
std::vector<Config> cuda_candidates(const ButterflyProblem& bucket, const Target& target);
std::vector<Config> cpu_candidates(const ButterflyProblem& bucket, const Target& target);
std::unique_ptr<const Plan> cuda_plan(const ButterflyProblem& bucket, const Config& config,
                                      const Target& target);
std::unique_ptr<const Plan> cpu_plan(const ButterflyProblem& bucket, const Config& config,
                                     const Target& target);
std::shared_ptr<const void> set_up_trial(const ButterflyProblem& problem, Trial& trial);

}  // namespace structjit::butterfly
