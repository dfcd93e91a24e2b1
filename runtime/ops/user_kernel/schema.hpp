#pragma once

#include <array>

#include "core/dtype.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/ops/user_kernel/definition.hpp"
#include "user_kernel/arguments.hpp"

namespace structjit::ops::user_kernel {

using Arguments = kernels::UserKernelArguments;

/// A call of a user's kernel.
///
/// Nothing says which shapes such a kernel is right for, but the caller's own. So the extents are
/// not rounded to a bucket: a trial has exactly those, and its winner serves no others. They are
/// not compiled in.
struct KernelProblem {
  DType dtype;     ///< T.
  bool unaligned;  ///< Some tensor does not start on a multiple of 16 bytes.
  bool empty;      ///< Some extent is 0. Its field has 1, and there is no trial.
  bool reference;  ///< The reference runs in place of a candidate.
  std::int64_t extent0, extent1, extent2, extent3, extent4, extent5, extent6, extent7;
  const UserCode* code;

  /// Throws an Error if there is none.
  [[nodiscard]] const Definition& definition() const;
};

inline constexpr std::int64_t kLargestExtent = std::int64_t{1} << 52;
inline constexpr std::array<std::int64_t KernelProblem::*, Arguments::kMost> kExtents{
    &KernelProblem::extent0, &KernelProblem::extent1, &KernelProblem::extent2,
    &KernelProblem::extent3, &KernelProblem::extent4, &KernelProblem::extent5,
    &KernelProblem::extent6, &KernelProblem::extent7};

inline constexpr std::tuple kFields{
    choice_field("dtype", &KernelProblem::dtype, std::span(kDTypeNames).first(4)),
    flag_field("unaligned", &KernelProblem::unaligned),
    flag_field("empty", &KernelProblem::empty),
    flag_field("reference", &KernelProblem::reference),
    multiple_field("extent0", kExtents[0], 1, kLargestExtent),
    multiple_field("extent1", kExtents[1], 1, kLargestExtent),
    multiple_field("extent2", kExtents[2], 1, kLargestExtent),
    multiple_field("extent3", kExtents[3], 1, kLargestExtent),
    multiple_field("extent4", kExtents[4], 1, kLargestExtent),
    multiple_field("extent5", kExtents[5], 1, kLargestExtent),
    multiple_field("extent6", kExtents[6], 1, kLargestExtent),
    multiple_field("extent7", kExtents[7], 1, kLargestExtent),
    code_field("definition", &KernelProblem::code)};

extern const OperationOf<KernelProblem, kFields> kKernel;

/// A Plan's operands.
struct KernelCall {
  Arguments arguments{};
  double bytes = 0;  ///< Of all the tensors.
  /// A trial's tensors in place are set again before each run, so that every run is the same.
  std::vector<kernels::StridedCopyArguments> resets{};
  bool is_idle = false;
};

/// The extents and the integers of a call, by name. More may be added.
class Variables {
 public:
  Variables(const Definition& definition, const Arguments& arguments);

  void add(std::string_view name, std::int64_t value) { all_.at(count_++) = {name, value}; }
  [[nodiscard]] std::int64_t evaluate(std::string_view what, std::string_view formula) const {
    return user_kernel::evaluate(what, formula, {all_.data(), count_});
  }
  /// As a double, which cannot overflow.
  [[nodiscard]] double elements_of(const Definition::Tensor& tensor) const;

 private:
  std::array<Variable, 2 * Arguments::kMost + Definition::kMostParameters> all_;
  std::size_t count_ = 0;
};

/// With no tensors or extents yet, and each number's default.
Arguments default_arguments(const Definition& definition);

double bytes_moved(const KernelProblem& problem);
std::unique_ptr<const Plan> plan(const KernelProblem& bucket, const Config& config,
                                 const Target& target);
std::shared_ptr<const void> set_up_trial(const KernelProblem& problem, Trial& trial);

}  // namespace structjit::ops::user_kernel
