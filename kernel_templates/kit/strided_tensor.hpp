#pragma once

#include "kit/basics.hpp"

namespace structjit::kernels {

inline constexpr int kAxes = 4;

/// A StridedArray as a kernel takes it, with the extents given apart. An axis that broadcasts has a
/// stride of 0.
struct StridedTensor {
  void* data;  ///< Null if the tensor is absent.
  i64 strides[kAxes];
};

}  // namespace structjit::kernels
