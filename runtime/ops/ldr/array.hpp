#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include <structjit/tensor.hpp>

#include "core/dtype.hpp"
#include "ldr/arguments.hpp"

namespace structjit::ops::ldr {

/// Every tensor of this family has these four axes, with an extent of 1 for those that it lacks.
/// A table of Krylov vectors has its lags along kBatch.
enum Axis : std::size_t { kBatch, kRank, kPart, kPosition };

using Shape = std::array<std::int64_t, kernels::ldr::kAxes>;

/// A view of a caller's tensor, or of scratch memory.
struct Array {
  void* data;
  DType dtype;
  Shape shape;
  Shape strides;

  [[nodiscard]] std::int64_t length() const { return shape[kPosition]; }
  [[nodiscard]] std::int64_t elements() const { return shape[0] * shape[1] * shape[2] * shape[3]; }

  [[nodiscard]] Shape shape_with(Axis axis, std::int64_t extent) const {
    Shape changed = shape;
    changed[axis] = extent;
    return changed;
  }

  [[nodiscard]] Array slice(Axis axis, std::int64_t first, std::int64_t count) const {
    Array part{data, dtype, shape_with(axis, count), strides};
    if (part.elements() > 0)
      part.data = static_cast<char*>(data) + first * strides[axis] * size_of(dtype);
    return part;
  }
  [[nodiscard]] Array positions(std::int64_t first, std::int64_t count) const {
    return slice(kPosition, first, count);
  }

  [[nodiscard]] Array flipped(Axis axis) const {
    Array result = slice(axis, shape[axis] - 1, shape[axis]);
    result.strides[axis] = -strides[axis];
    return result;
  }

  /// Exchanges kBatch and kPosition, which are the rows and the columns of a matrix.
  [[nodiscard]] Array transposed() const {
    Array result = *this;
    std::swap(result.shape[kBatch], result.shape[kPosition]);
    std::swap(result.strides[kBatch], result.strides[kPosition]);
    return result;
  }

  /// The first `count` runs of `run` positions, along kPart.
  [[nodiscard]] Array parts(std::int64_t count, std::int64_t run) const {
    Array result{data, dtype, {shape[kBatch], shape[kRank], count, run}, strides};
    result.strides[kPart] = run * strides[kPosition];
    return result;
  }

  /// An axis with an extent of 1 broadcasts.
  [[nodiscard]] kernels::ldr::Strided strided() const {
    kernels::ldr::Strided result{data, {}};
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      result.strides[axis] = shape[axis] == 1 ? 0 : strides[axis];
    return result;
  }

  [[nodiscard]] TensorView<void> view(Device device) const {
    return {device, dtype, data, Dims(shape), Dims(strides)};
  }
};

using MaybeArray = std::optional<Array>;

}  // namespace structjit::ops::ldr
