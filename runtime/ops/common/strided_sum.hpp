#pragma once

#include <cstddef>
#include <span>

#include "kit/sum/arguments.hpp"
#include "runtime/engine/plan.hpp"

// Sums a tensor over some of its axes in a fixed order: the gradient of whatever was broadcast.
namespace structjit {

/// The sums have the type `result`, and are added up in its accumulator's.
KernelInstance strided_sum_kernel(DType result, const Target& target);

struct StridedSum {
  std::size_t kernel;  ///< The position of strided_sum_kernel in the Plan.
  DeviceKind device;
  DType result;
  bool narrow_terms = false;  ///< The terms have the type `result` too.
  bool wide_sums = false;     ///< The sums have the accumulator's type.

  /// `axes` run from the innermost of `terms`. Those with a `sum_stride` of 0 are summed over.
  void issue(Launcher& launcher, const void* terms, void* sums,
             std::span<const kernels::SumAxis> axes) const;
};

}  // namespace structjit
