#pragma once

#include "kit/basics.hpp"

namespace structjit::kernels {

/// What the host passes to a user's kernel. Each list is in the order of its definition.
struct UserKernelArguments {
  /// Of inputs, and as many of outputs, of extents and of numbers.
  static constexpr int kMost = 8;
  static constexpr int kReferenceThreads = 128;

  void* tensors[2 * kMost];
  i64 extents[kMost];
  /// A number is at its own position in one of these.
  i64 integers[kMost];
  double reals[kMost];
  i64 blocks;  ///< For the reference, its items.
};

}  // namespace structjit::kernels
