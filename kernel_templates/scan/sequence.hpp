#pragma once

#include "kit/numbers.hpp"
#include "scan/arguments.hpp"

namespace structjit::kernels {

/// Finds one sequence in each operand. The call has at most `kAxes` batch axes.
template <int kAxes>
class SequenceIn {
 public:
  SequenceIn() = default;
  SequenceIn(const ScanArguments& arguments, i64 number) {
    index_[0] = number;
#pragma unroll
    for (int axis = 1; axis < kAxes; ++axis) {
      index_[axis] = 0;
      if (axis < arguments.axes) {
        index_[axis] = static_cast<u64>(index_[axis - 1]) / arguments.extents[axis - 1];
        index_[axis - 1] -= index_[axis] * arguments.extents[axis - 1];
      }
    }
  }

  /// `channel` counts on from this sequence along the innermost axis.
  i64 offset(const i64 (&strides)[kMaxBatchAxes], int channel = 0) const {
    i64 total = channel * strides[0];
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) total += index_[axis] * strides[axis];
    return total;
  }

  template <class T>
  T* start(const ScanOperand& operand, int channel = 0) const {
    return static_cast<T*>(operand.data) + offset(operand.strides, channel);
  }

  /// An absent state reads as 0, and ignores writes.
  template <class T>
  Wide<T> read(const ScanState& state, int channel = 0) const {
    if (state.data == nullptr) return Wide<T>(0);
    return read_element<T>(state.data, offset(state.strides, channel), state.wide);
  }

  template <class T>
  void write(const ScanState& state, Wide<T> value, int channel = 0) const {
    if (state.data == nullptr) return;
    write_element<T>(state.data, offset(state.strides, channel), state.wide, value);
  }

 private:
  i64 index_[kAxes];
};

using Sequence = SequenceIn<kMaxBatchAxes>;

}  // namespace structjit::kernels
