#pragma once

#include "butterfly/arguments.hpp"

namespace structjit::kernels {

/// A butterfly's stages on the low bits make a block-diagonal matrix, and those on the high bits
/// make an interleaved one. These are the two factors of a Monarch matrix.
struct DenseArguments {
  static constexpr int kThreads = 1024;

  Twiddles twiddles;
  /// For each factor, in the order that they are applied: its weights, or the partial sums of their
  /// gradient. Both lie as SquareArguments says, with no gaps.
  void* factors[2];
  void* grad_twiddles;  ///< Dense.
  u32 stacks;
  u32 workers;
};

}  // namespace structjit::kernels
