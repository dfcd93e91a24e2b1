#pragma once

#include "core/dtype.hpp"
#include "runtime/engine/operation.hpp"

namespace structjit::ops::ldr {

/// A Plan gets the struct in ldr/arguments.hpp that is named after its step.
enum class Step { multiply, multiply_spectra, matmul, walk, powers, permute, balance };

/// In the order of the enumeration. These spellings are stored in files.
inline constexpr std::array<std::string_view, 7> kStepNames{
    "multiply", "multiply_spectra", "matmul", "walk", "powers", "permute", "balance"};

/// One kernel serves every extent, stride and alignment.
struct StepProblem {
  DType dtype;  ///< f32 or f64. Spectra have parts of this type.
  Step step;
};

inline constexpr std::tuple kStepFields{
    choice_field("dtype", &StepProblem::dtype, std::span(kDTypeNames).first(2)),
    choice_field("step", &StepProblem::step, kStepNames)};

/// What the products of this family do between their calls to other families.
extern const OperationOf<StepProblem, kStepFields> kSteps;

std::shared_ptr<const void> set_up_trial(const StepProblem& problem, Trial& trial);

}  // namespace structjit::ops::ldr
