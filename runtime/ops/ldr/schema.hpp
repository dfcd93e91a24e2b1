#pragma once

#include "core/dtype.hpp"
#include "runtime/engine/operation.hpp"

namespace structjit::ops::ldr {

/// A Plan gets the struct in ldr/arguments.hpp that is named after its step, or for matmul
/// SimtGemmArguments.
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

enum class OperatorKind { shift, subdiagonal, diagonal, bands };
inline constexpr std::array<std::string_view, 4> kOperatorNames{"shift", "subdiagonal", "diagonal",
                                                                "bands"};

/// ldr_multiply, or its backward pass. Its Plans get a MatrixCall, and run only child Problems.
struct MatrixProblem {
  DType dtype;
  bool backward;
  OperatorKind a;
  OperatorKind b;
  std::int64_t size;
  std::int64_t rank;
  std::int64_t rows;
};

inline constexpr std::tuple kMatrixFields{
    choice_field("dtype", &MatrixProblem::dtype, std::span(kDTypeNames).first(2)),
    flag_field("backward", &MatrixProblem::backward),
    choice_field("a", &MatrixProblem::a, kOperatorNames),
    choice_field("b", &MatrixProblem::b, kOperatorNames),
    count_field("size", &MatrixProblem::size),
    count_field("rank", &MatrixProblem::rank),
    count_field("rows", &MatrixProblem::rows)};

extern const OperationOf<MatrixProblem, kMatrixFields> kMultiply;

std::shared_ptr<const void> set_up_trial(const MatrixProblem& problem, Trial& trial);

}  // namespace structjit::ops::ldr
