#pragma once

#include <memory>
#include <optional>

#include "kit/epilogue/arguments.hpp"
#include "runtime/engine/call.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/engine/trial.hpp"

// What a product needs to take a user's epilogue(value, row, column), and the epilogue as an
// operation of its own, whose backward pass serves every product.
namespace structjit::ops::common {

inline constexpr Parameter kEpilogueParameter =
    parameters::function("epilogue").optional().not_saved().forward_only();

/// `code` and `arguments()` are null if the call has none.
struct Epilogue {
  const UserCode* code = nullptr;

  Epilogue() = default;
  /// The row counts the leading axes of `result`. If `is_column`, a vector is one column instead.
  Epilogue(const Call& call, std::size_t slot, const Argument& result, bool is_column = false) {
    if (call.has(slot)) bind(call, slot, result, is_column);
  }
  /// With seeded captures.
  Epilogue(const UserCode* own, Trial& trial, std::int64_t rows, std::int64_t columns);

  /// They lie inside this object.
  [[nodiscard]] const kernels::EpilogueArguments* arguments() const {
    return arguments_ ? &*arguments_ : nullptr;
  }

 private:
  void bind(const Call& call, std::size_t slot, const Argument& result, bool is_column);

  std::optional<kernels::EpilogueArguments> arguments_;
};

/// With no code, the source stays as it is. See kit/epilogue/user_epilogue.hpp.
KernelSource with_epilogue(KernelSource source, const UserCode* code);

/// `epilogue` is null unless the kernel has one.
template <class Plain>
void launch(Launcher& launcher, std::size_t kernel, Grid grid, const Plain& arguments,
            const kernels::EpilogueArguments* epilogue) {
  if (epilogue == nullptr) {
    launcher.launch(kernel, grid, &arguments);
  } else {
    const kernels::WithEpilogue<Plain> all{arguments, *epilogue};
    launcher.launch(kernel, grid, &all);
  }
}

/// No reference knows a user's function, so the elements that one has picked must be what the
/// policy's first choice gives.
void expect_first_choice(Trial& trial, const Problem& problem, const void* operands,
                         Trial::Output& output);

/// Ends the set-up of a product's trial. `Operands` has a member `epilogue`, which this sets.
template <class Operands>
std::shared_ptr<const void> finish_trial(Trial& trial, const Problem& problem,
                                         const Operands& operands, Trial::Output& result,
                                         const Epilogue& epilogue) {
  const auto kept = std::make_shared<std::pair<Operands, Epilogue>>(operands, epilogue);
  kept->first.epilogue = kept->second.arguments();
  if (kept->second.code != nullptr) expect_first_choice(trial, problem, &kept->first, result);
  return {kept, &kept->first};
}

struct EpilogueProblem {
  DType dtype;
  const UserCode* epilogue;
  bool backward = false;
  /// The captures that are read only at (row, column) have the shape of the result.
  bool pointwise = false;
  bool repeatable = false;
};

inline constexpr std::tuple kEpilogueFields{
    choice_field("dtype", &EpilogueProblem::dtype, std::span(kDTypeNames).first(4)),
    code_field("epilogue", &EpilogueProblem::epilogue),
    flag_field("backward", &EpilogueProblem::backward),
    flag_field("pointwise", &EpilogueProblem::pointwise),
    flag_field("repeatable", &EpilogueProblem::repeatable)};

/// For kernels that have no place for an epilogue. It rewrites their result.
void apply_in_place(Launcher& launcher, const EpilogueProblem& problem,
                    const kernels::EpilogueArguments& epilogue, const kernels::Matrix& result);

extern const OperationOf<EpilogueProblem, kEpilogueFields> kApplyEpilogue;
extern const Schema kApplyEpilogueSchema;

}  // namespace structjit::ops::common
