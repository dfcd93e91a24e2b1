#pragma once

#include "runtime/engine/operation_of.hpp"
#include "runtime/ops/butterfly/problem.hpp"

namespace structjit::butterfly {

struct BitReverseProblem {
  DType dtype;
  std::int64_t elements;
};

inline constexpr std::tuple kBitReverseFields{
    choice_field("dtype", &BitReverseProblem::dtype, kDTypeNames),
    count_field("elements", &BitReverseProblem::elements)};

/// A Plan's operands are kernels::BitReverseArguments.
class BitReverse final : public OperationOf<BitReverseProblem, kBitReverseFields> {
 public:
  [[nodiscard]] std::string_view name() const override { return "bit_reverse"; }
  [[nodiscard]] std::vector<Config> candidates(const Problem& bucket,
                                               const Target& target) const override;
  [[nodiscard]] std::unique_ptr<const Plan> plan(const Problem& bucket, const Config& config,
                                                 const Target& target) const override;
  [[nodiscard]] double bytes_moved(const Problem& problem) const override;
  [[nodiscard]] std::shared_ptr<const void> set_up(const Problem& problem,
                                                   Trial& trial) const override;
};

inline constexpr BitReverse kBitReverse{};

}  // namespace structjit::butterfly
