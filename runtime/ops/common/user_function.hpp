#pragma once

#include <array>
#include <deque>
#include <string>
#include <vector>

#include <structjit/call.hpp>

#include "kit/user/arguments.hpp"
#include "runtime/engine/call.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/engine/user_code.hpp"

// What an operation needs to take a user's function: in a call, in a Plan and in a trial.
namespace structjit::ops::common {

/// A function argument, as a Problem and a kernel take it.
struct BoundFunction {
  const UserCode* code = nullptr;  ///< Null if the call has none.
  kernels::Captures captures{};
  /// For each captured tensor. One that gets no gradient has a count of 0.
  std::array<kernels::RoundSumsArguments, kernels::kMostCapturedTensors> gradients{};
};

/// Throws an Error that names a capture that is wrong. `slot` is that of a function parameter.
void bind_function(const Call& call, std::size_t slot, BoundFunction& function);

bool has_gradients(const UserCode* code);

/// Where the sums of a tensor's gradient are rounded to. It has elements.
kernels::RoundSumsArguments gradient_of(const Argument& tensor, const Argument& gradient);

/// How a Plan scatters the gradients of a function's captures. Its kernels that do so take
/// `kSummation` and a user::CaptureGradients, and run between `clear` and `round`.
class CaptureSums {
 public:
  CaptureSums() = default;
  /// `data` is the call's type, whose accuracy the sums must have.
  CaptureSums(DType data, bool repeatable, const Target& target);

  void add_to(KernelSource& source) const;
  /// The Plan adds this kernel, and gives its position to `round`.
  [[nodiscard]] KernelInstance rounding_kernel() const;

  /// Points `captures` to cleared scratch.
  void clear(const BoundFunction& function, kernels::Captures& captures, Launcher& launcher) const;
  static void round(const BoundFunction& function, const kernels::Captures& captures,
                    std::size_t kernel, Launcher& launcher);

  // The same for one tensor, whose sums are dense.
  [[nodiscard]] void* clear(const kernels::RoundSumsArguments& gradient, Launcher& launcher) const;
  static void round(kernels::RoundSumsArguments gradient, void* sums, std::size_t kernel,
                    Launcher& launcher);

 private:
  kernels::Summation summation_ = kernels::Summation::f64;
  bool is_gpu_ = false;
};

/// Seeded captures for a trial. Nothing can say what a user's function should give, so the trial
/// then takes its reference from Trial::run_first_choice.
class MadeUpFunction {
 public:
  /// `parameter` is the function's name in its Schema. A tensor's last axis is usually a position,
  /// so it has room for `positions`: past its end, gradients would contend for one element.
  MadeUpFunction(const char* parameter, const UserCode* code, Trial& trial,
                 std::int64_t positions = 0);

  /// What a Call takes: the function and, if it has any, its gradients. They live as long as this.
  [[nodiscard]] std::array<detail::Arg, 2> args() const;

 private:
  const char* parameter_;
  std::string gradient_parameter_;
  std::deque<std::string> texts_;
  std::deque<TensorView<const void>> views_;
  std::vector<detail::Arg> parts_;
  std::vector<detail::Arg> gradients_;
};

}  // namespace structjit::ops::common
