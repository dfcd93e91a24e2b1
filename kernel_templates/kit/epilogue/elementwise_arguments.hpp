#pragma once

#include "kit/arguments.hpp"
#include "kit/epilogue/arguments.hpp"

// What the host passes to elementwise.hpp. The library includes this file too.
namespace structjit::kernels {

/// The epilogue as a pass of its own. Each matrix is transposed if `by_columns`, so that its lines
/// run along memory. A block takes `kLines` steps down a strip of 2^`width_bits` elements.
struct ElementwiseArguments {
  static constexpr int kThreads = 256;
  static constexpr int kLines = 16;

  Matrix value;
  Matrix result;  ///< y, or the gradient of the value, whose data may be null.
  Matrix grad_y;
  bool by_columns;
  int width_bits;
  u32 strips;
};

struct ElementwiseBackwardArguments : ElementwiseArguments {
  RoundSumsArguments gradients[kMostCapturedTensors];
};

}  // namespace structjit::kernels
