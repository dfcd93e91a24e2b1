#pragma once

#include "runtime/engine/operation.hpp"
#include "runtime/ops/butterfly/schema.hpp"

namespace structjit::ops::butterfly {

inline constexpr std::tuple kDiagMultFields{
    choice_field("dtype", &DiagMultProblem::dtype, kDTypeNames),
    flag_field("summed", &DiagMultProblem::summed),
    count_field("elements", &DiagMultProblem::elements)};

/// A Plan's operands: the result, or one product for each gradient. Those with no output are left
/// out, and one whose output has a `row_stride` of 0 is summed over the rows.
using DiagMultCall = std::array<kernels::DiagMultArguments, 2>;

extern const OperationOf<DiagMultProblem, kDiagMultFields> kDiagMult;
extern const Schema kDiagMultSchema;

}  // namespace structjit::ops::butterfly
