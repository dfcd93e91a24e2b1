#pragma once

#include "core/dtype.hpp"
#include "iir/arguments.hpp"
#include "runtime/engine/operation.hpp"

namespace structjit::ops::iir {

using kernels::iir::Arguments;
using kernels::iir::CorrelateArguments;
using kernels::iir::kBatchAxes;
using kernels::iir::Operand;

/// A kernel keeps its coefficients and its state in registers. Longer cascades take several passes.
inline constexpr int kMostOrder = 32;
inline constexpr int kMostSectionsInPass = 8;
inline constexpr int kMostSections = 64;

enum class Precision { f32, f64 };
inline constexpr std::array<std::string_view, 2> kPrecisionNames{"f32", "f64"};

/// One section with feedback, one without, or second-order sections.
enum class Form { direct, fir, sos };
inline constexpr std::array<std::string_view, 3> kFormNames{"direct", "fir", "sos"};

/// `correlate` gives one section's gradients from its adjoint.
enum class Pass { forward, backward, correlate };
inline constexpr std::array<std::string_view, 3> kPassNames{"forward", "backward", "correlate"};

struct FilterProblem {
  Precision precision;
  Form form;
  Pass pass;
  std::int64_t order;  ///< Of all the sections together.
  std::int64_t sequences;
  std::int64_t length;

  [[nodiscard]] DType dtype() const {
    return precision == Precision::f32 ? DType::f32 : DType::f64;
  }
  [[nodiscard]] std::int64_t sections() const { return form == Form::sos ? order / 2 : 1; }
  [[nodiscard]] std::int64_t section_order() const { return form == Form::sos ? 2 : order; }
};

inline constexpr std::tuple kFilterFields{
    choice_field("dtype", &FilterProblem::precision, kPrecisionNames),
    choice_field("form", &FilterProblem::form, kFormNames),
    choice_field("pass", &FilterProblem::pass, kPassNames),
    optional_multiple_field("order", &FilterProblem::order, 1, kMostOrder),
    count_field("sequences", &FilterProblem::sequences),
    count_field("length", &FilterProblem::length)};

/// What a Plan takes, with time running forward. All but `pass` are for Pass::correlate.
struct Operands {
  Arguments pass;
  Operand x;
  Operand y;
  Operand grad_b;
  Operand grad_a;
};

inline Operand advanced(Operand operand, std::int64_t elements, DType dtype) {
  if (operand.data != nullptr)
    operand.data = static_cast<char*>(operand.data) + elements * size_of(dtype);
  return operand;
}

extern const OperationOf<FilterProblem, kFilterFields> kIirFilter;

std::vector<Config> candidates(const FilterProblem& bucket, const Target& target);
std::unique_ptr<const Plan> plan(const FilterProblem& bucket, const Config& config,
                                 const Target& target);
std::shared_ptr<const void> set_up_trial(const FilterProblem& problem, Trial& trial);

}  // namespace structjit::ops::iir
