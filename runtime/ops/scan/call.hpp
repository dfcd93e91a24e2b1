#pragma once

#include "core/tensor_checks.hpp"
#include "runtime/ops/scan/schema.hpp"

namespace structjit::ops::scan {

/// The arguments of either pass, under the names in kernel_templates/scan/arguments.hpp.
struct Tensors {
  Argument input;
  Argument c;
  Argument output;
  Argument entering;
  Argument leaving;
  Argument y{};
  Argument initial{};
  Argument grad_c{};
  Argument offsets{};
};

struct Mode {
  bool backward;
  bool reverse;
  bool log_coefficients;
  int axis;  ///< Counted from the front.
};

struct ScanCall {
  RecurrenceProblem problem;
  /// The Plan's operands. `grad_c` has a stride of 0 along the axes that it is summed over.
  kernels::ScanArguments arguments;
};

/// Reduces checked tensors to as few axes as their strides allow, and classifies their layout.
ScanCall describe(const Tensors& tensors, Mode mode);

}  // namespace structjit::ops::scan
