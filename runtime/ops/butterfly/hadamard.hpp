#pragma once

#include "runtime/engine/operation_of.hpp"
#include "runtime/ops/butterfly/problem.hpp"

namespace structjit::butterfly {

/// The real types come first among the names.
inline constexpr std::tuple kHadamardFields{
    choice_field("dtype", &HadamardProblem::dtype, std::span(kDTypeNames).first(4)),
    flag_field("unaligned", &HadamardProblem::unaligned),
    size_field("size", &HadamardProblem::size, kLargestSize),
    count_field("rows", &HadamardProblem::rows)};

class HadamardTransform final : public OperationOf<HadamardProblem, kHadamardFields> {
 public:
  [[nodiscard]] std::string_view name() const override { return "hadamard_transform"; }
  [[nodiscard]] std::vector<Config> candidates(const Problem& bucket,
                                               const Target& target) const override;
  [[nodiscard]] std::unique_ptr<const Plan> plan(const Problem& bucket, const Config& config,
                                                 const Target& target) const override;
  [[nodiscard]] double bytes_moved(const Problem& problem) const override;
  [[nodiscard]] std::shared_ptr<const void> set_up(const Problem& problem,
                                                   Trial& trial) const override;
};

inline constexpr HadamardTransform kHadamardTransform{};

}  // namespace structjit::butterfly
