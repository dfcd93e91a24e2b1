#pragma once

#include "runtime/engine/operation_of.hpp"
#include "runtime/ops/butterfly/problem.hpp"

namespace structjit::butterfly {

inline constexpr std::tuple kDiagMultFields{
    choice_field("dtype", &DiagMultProblem::dtype, kDTypeNames),
    flag_field("summed", &DiagMultProblem::summed),
    count_field("elements", &DiagMultProblem::elements)};

/// A Plan's operands: the result, or one product for each gradient. Those with no output are left
/// out, and one whose output has a `row_stride` of 0 is summed over the rows.
using DiagMultCall = std::array<kernels::DiagMultArguments, 2>;

class DiagMult final : public OperationOf<DiagMultProblem, kDiagMultFields> {
 public:
  [[nodiscard]] std::string_view name() const override { return "diag_mult"; }
  [[nodiscard]] std::vector<Config> candidates(const Problem& bucket,
                                               const Target& target) const override;
  [[nodiscard]] std::unique_ptr<const Plan> plan(const Problem& bucket, const Config& config,
                                                 const Target& target) const override;
  [[nodiscard]] double bytes_moved(const Problem& problem) const override;
  [[nodiscard]] std::shared_ptr<const void> set_up(const Problem& problem,
                                                   Trial& trial) const override;
};

inline constexpr DiagMult kDiagMult{};

}  // namespace structjit::butterfly
