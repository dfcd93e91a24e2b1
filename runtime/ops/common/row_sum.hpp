#pragma once

#include "core/dtype.hpp"
#include "core/tensor_checks.hpp"
#include "runtime/engine/operation.hpp"

// The gradient of a bias: the sum of a tensor's rows, in a fixed order.
namespace structjit::ops::common {

/// Its kernel takes any extents and strides.
struct RowSumProblem {
  DType dtype;
};

inline constexpr std::tuple kRowSumFields{
    choice_field("dtype", &RowSumProblem::dtype, kDTypeNames)};

extern const OperationOf<RowSumProblem, kRowSumFields> kRowSum;

/// `terms` is [..., n]. `sums` is [n] or absent, and has their type or its accumulator's.
void sum_rows(Launcher& launcher, const Argument& terms, const Argument& sums);

}  // namespace structjit::ops::common
