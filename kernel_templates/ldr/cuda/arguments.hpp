#pragma once

#include "ldr/arguments.hpp"

// How the steps that have a GPU kernel of their own are cut into blocks. The library includes this
// file too.
namespace structjit::kernels::ldr {

struct MultiplyGrid {
  static constexpr int kThreads = 128;
  static constexpr int kMostRows = 4;

  const MultiplyArguments& step;

  [[nodiscard]] constexpr i64 row_size() const {
    return step.extents[1] * step.extents[2] * step.extents[3];
  }
  /// Several rows share the work of finding an element, where there are threads to spare. Slices of
  /// a sum differ in length, so they do not.
  [[nodiscard]] constexpr int rows_in_thread() const {
    constexpr i64 kFewElements = 1 << 18;
    const bool is_large =
        step.extents[0] >= kMostRows && step.extents[0] * row_size() >= kFewElements;
    return is_large && step.summed != 0 ? kMostRows : 1;
  }
  [[nodiscard]] constexpr i64 row_groups() const {
    return rows_in_thread() == 1 ? step.extents[0] : (step.extents[0] + kMostRows - 1) / kMostRows;
  }
  [[nodiscard]] constexpr i64 blocks() const {
    return (row_groups() * row_size() + kThreads - 1) / kThreads;
  }
};

struct WalkGrid {
  static constexpr int kBlockElements = 256;
  static constexpr int kThreads = kBlockElements + 2 * WalkArguments::kMostSteps;

  const WalkArguments& step;

  [[nodiscard]] constexpr i64 blocks_in_line() const {
    return (step.size + kBlockElements - 1) / kBlockElements;
  }
  [[nodiscard]] constexpr i64 blocks() const { return step.vectors * blocks_in_line(); }
};

}  // namespace structjit::kernels::ldr
