#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <span>

#include "core/dtype.hpp"
#include "core/tensor_checks.hpp"
#include "core/text.hpp"
#include "scan/arguments.hpp"

namespace structjit::ops::scan {

/// Pairs each tensor of a call with its place in the kernel's arguments.
template <class Arguments>
class Binder {
 public:
  Binder(const Dims& shape, int time_axis, Arguments& arguments)
      : shape_(shape), time_axis_(time_axis), arguments_(arguments) {}

  void bind(const Argument& tensor, kernels::ScanOperand& operand, bool descending) {
    if (!tensor) return;
    operand.time_stride = broadcast_stride(tensor, time_axis_, shape_.size());
    operand.data = const_cast<void*>(tensor.data);
    if (descending && tensor.has_elements() && arguments_.length > 0) {
      operand.data = static_cast<char*>(operand.data) +
                     (arguments_.length - 1) * operand.time_stride * size_of(tensor.dtype);
      operand.time_stride = -operand.time_stride;
    }
    bound_[count_++] = {&tensor, operand.strides, false};
  }

  void bind(const Argument& tensor, kernels::ScanState& state) {
    if (!tensor) return;
    state.data = const_cast<void*>(tensor.data);
    state.wide = !is_16_bit(tensor.dtype);
    bound_[count_++] = {&tensor, state.strides, true};
  }

  /// Appends an axis outside those so far, as part of the last one if every tensor allows it.
  void add_batch_axis(int axis) {
    const std::span tensors(bound_.data(), count_);
    const int last = arguments_.axes - 1;
    arguments_.sequences *= shape_[axis];
    const auto breaks = [&](const Bound& bound) {
      return stride(bound, axis) != bound.strides[last] * arguments_.extents[last];
    };
    const auto broken = last < 0 ? tensors.begin() : std::ranges::find_if(tensors, breaks);
    if (broken == tensors.end()) {
      arguments_.extents[last] *= shape_[axis];
      return;
    }
    if (arguments_.axes == kernels::kMaxBatchAxes) {
      fail(ErrorCode::unsupported_layout, broken->tensor->name, " has stride ",
           stride(*broken, axis), " along axis ", axis, ", which makes more than ",
           kernels::kMaxBatchAxes,
           " batch axes that do not merge; make the tensors contiguous and of one shape");
    }
    for (const Bound& bound : tensors) bound.strides[arguments_.axes] = stride(bound, axis);
    arguments_.extents[arguments_.axes++] = shape_[axis];
  }

  /// Appends the axis of packed sequences, which is the states' first and which the data lacks.
  void add_varlen_axis(std::int64_t count) {
    if (arguments_.axes == kernels::kMaxBatchAxes) {
      fail(ErrorCode::unsupported_layout, "with offsets, at most ", kernels::kMaxBatchAxes - 1,
           " batch axes may fail to merge; make the tensors contiguous and of one shape");
    }
    for (const Bound& bound : std::span(bound_.data(), count_)) {
      bound.strides[arguments_.axes] =
          bound.lacks_time ? broadcast_stride(*bound.tensor, 0, shape_.size()) : 0;
    }
    arguments_.extents[arguments_.axes++] = count;
    arguments_.sequences *= count;
  }

 private:
  struct Bound {
    const Argument* tensor;
    kernels::i64* strides;
    bool lacks_time;
  };

  [[nodiscard]] std::int64_t stride(const Bound& bound, int axis) const {
    if (!bound.lacks_time) return broadcast_stride(*bound.tensor, axis, shape_.size());
    return broadcast_stride(*bound.tensor, axis > time_axis_ ? axis - 1 : axis, shape_.size() - 1);
  }

  const Dims& shape_;
  int time_axis_;
  Arguments& arguments_;
  std::array<Bound, 12> bound_;
  std::size_t count_ = 0;
};

/// The axes that number the sequences, in the order of the output's strides.
inline Dims batch_axes(const Argument& output, int time_axis) {
  const auto stride = [&](std::int64_t axis) {
    return std::abs((*output.strides)[static_cast<int>(axis)]);
  };
  Dims axes;
  for (int axis = output.rank() - 1; axis >= 0; --axis) {
    if (axis == time_axis || (*output.shape)[axis] == 1) continue;
    axes.push_back(axis);
    for (int at = axes.size() - 1; at > 0 && stride(axes[at]) < stride(axes[at - 1]); --at) {
      std::swap(axes[at], axes[at - 1]);
    }
  }
  return axes;
}

}  // namespace structjit::ops::scan
