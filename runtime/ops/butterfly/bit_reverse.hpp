#pragma once

#include "runtime/engine/operation.hpp"
#include "runtime/ops/butterfly/schema.hpp"

namespace structjit::ops::butterfly {

struct BitReverseProblem {
  DType dtype;
  std::int64_t elements;
};

inline constexpr std::tuple kBitReverseFields{
    choice_field("dtype", &BitReverseProblem::dtype, kDTypeNames),
    count_field("elements", &BitReverseProblem::elements)};

/// A Plan's operands are kernels::BitReverseArguments.
extern const OperationOf<BitReverseProblem, kBitReverseFields> kBitReverse;
extern const Schema kBitReverseSchema;

kernels::BitReverseArguments bit_reverse_arguments(std::int64_t rows, const kernels::Rows& input,
                                                   const kernels::Rows& output);

}  // namespace structjit::ops::butterfly
