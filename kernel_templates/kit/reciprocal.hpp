#pragma once

#include "kit/basics.hpp"

namespace structjit::kernels {

/// Divides any number below 2^31 with one product (Granlund and Montgomery). The library includes
/// this file too.
struct Reciprocal {
  u32 multiplier;
  int shift;

  /// `divisor` is from 1 to 2^31.
  static constexpr Reciprocal of(u32 divisor) {
    const int shift = 31 + log2_of(2 * i64{divisor} - 1);
    return {static_cast<u32>(((u64{1} << shift) + divisor - 1) / divisor), shift};
  }

  [[nodiscard]] constexpr int quotient(u32 number) const {
    return static_cast<int>(u64{number} * multiplier >> shift);
  }
};

}  // namespace structjit::kernels
