#pragma once

#include <cstdint>
#include <functional>

#include "runtime/kernel.hpp"

namespace structjit::ops::monarch {

/// What is known of a batched product before the call. One of its extents is the batch.
struct ProductShape {
  static constexpr std::int64_t kBatch = std::int64_t{1} << 40;

  /// Which axis of a side is expected to be contiguous.
  enum Along : bool { extent, depth };

  std::int64_t rows;
  Along left;
  std::int64_t columns;
  Along right;
  std::int64_t terms;
  int series = 1;  ///< See kernels::ProductJob.
};

/// Adds a kernel to a Plan, and returns its position.
using AddKernel = std::function<std::size_t(Kernel)>;

}  // namespace structjit::ops::monarch
