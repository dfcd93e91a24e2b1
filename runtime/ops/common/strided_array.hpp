#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <structjit/tensor.hpp>

#include "core/dtype.hpp"
#include "kit/strided_tensor.hpp"

namespace structjit {

/// A view of a tensor or of scratch memory, for a Plan that passes pieces of it from one kernel to
/// the next. Unlike a TensorView it always has four axes, so its layout goes straight to a kernel.
struct StridedArray {
  using Shape = std::array<std::int64_t, kernels::kAxes>;
  static constexpr std::size_t kLast = kernels::kAxes - 1;

  void* data;
  DType dtype;
  Shape shape;
  Shape strides;

  [[nodiscard]] std::int64_t length() const { return shape[kLast]; }
  [[nodiscard]] std::int64_t elements() const { return shape[0] * shape[1] * shape[2] * shape[3]; }

  [[nodiscard]] Shape shape_with(std::size_t axis, std::int64_t extent) const {
    Shape changed = shape;
    changed[axis] = extent;
    return changed;
  }

  [[nodiscard]] StridedArray slice(std::size_t axis, std::int64_t first, std::int64_t count) const {
    StridedArray part{data, dtype, shape_with(axis, count), strides};
    if (part.elements() > 0)
      part.data = static_cast<char*>(data) + first * strides[axis] * size_of(dtype);
    return part;
  }
  /// A slice of the last axis.
  [[nodiscard]] StridedArray positions(std::int64_t first, std::int64_t count) const {
    return slice(kLast, first, count);
  }

  [[nodiscard]] StridedArray flipped(std::size_t axis) const {
    StridedArray result = slice(axis, shape[axis] - 1, shape[axis]);
    result.strides[axis] = -strides[axis];
    return result;
  }

  /// Exchanges the first axis and the last, which are the rows and the columns of a matrix.
  [[nodiscard]] StridedArray transposed() const {
    StridedArray result = *this;
    std::swap(result.shape[0], result.shape[kLast]);
    std::swap(result.strides[0], result.strides[kLast]);
    return result;
  }

  /// Unflattens the first `count` runs of `run` positions, in place of the third axis.
  [[nodiscard]] StridedArray parts(std::int64_t count, std::int64_t run) const {
    StridedArray result{data, dtype, {shape[0], shape[1], count, run}, strides};
    result.strides[2] = run * strides[kLast];
    return result;
  }

  /// An axis with an extent of 1 broadcasts.
  [[nodiscard]] kernels::StridedTensor strided() const {
    kernels::StridedTensor result{data, {}};
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      result.strides[axis] = shape[axis] == 1 ? 0 : strides[axis];
    return result;
  }

  [[nodiscard]] TensorView<void> view(Device device) const {
    return {device, dtype, data, Dims(shape), Dims(strides)};
  }
};

}  // namespace structjit
