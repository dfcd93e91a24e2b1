#pragma once

#include "runtime/ops/iir/schema.hpp"

namespace structjit::ops::iir {

/// The tensors of a call to either function, in either direction.
struct Filtering {
  Arguments all{};
  Operand x{};
  Operand grad_b{};
  Operand grad_a{};
  /// The state that the forward pass starts from. In a backward pass `all` has the gradients.
  Operand initial{};
  FilterProblem problem{};
  std::int64_t sections = 1;
};

/// Runs the Problems that serve a call. `pass` is forward or backward.
void issue_passes(const Filtering& filtering, Pass pass, Launcher& launcher);

}  // namespace structjit::ops::iir
