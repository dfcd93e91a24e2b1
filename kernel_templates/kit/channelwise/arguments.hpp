#pragma once

#include "kit/strided_tensor.hpp"

// What the host passes to operations that carry a state along time, for each channel of
// [batch, time, channels]. The library includes this file too.
namespace structjit::kernels::channelwise {

struct Operand : StridedTensor {
  bool wide;  ///< It holds floats, whatever the data does.

  [[nodiscard]] constexpr i64 offset(i64 first, i64 second = 0, i64 third = 0) const {
    return first * strides[0] + second * strides[1] + third * strides[2];
  }
};

/// The steps [begin, end) of one row of the batch.
struct Sequence {
  i64 row;
  i64 begin;
  i64 end;
};

/// One in each row of the batch or, with `offsets`, a varlen batch in one row.
struct Sequences {
  i64 count;
  i64 rows;
  i64 length;
  const int* offsets;
  i64 offset_stride;
  /// For a step call: each sequence's place in a pool of `capacity` states.
  const int* slots;
  i64 slot_stride;
  i64 capacity;

  [[nodiscard]] constexpr i64 edge(i64 index) const {
    return clamp<i64>(offsets[index * offset_stride], 0, length);
  }

  [[nodiscard]] constexpr Sequence at(i64 index) const {
    if (offsets == nullptr) return {index, 0, length};
    return {0, edge(index), largest(edge(index), edge(index + 1))};
  }

  /// Negative for padding, which has no state.
  [[nodiscard]] constexpr i64 state_of(i64 index) const {
    if (slots == nullptr) return index;
    const i64 slot = slots[index * slot_stride];
    return slot < capacity ? slot : -1;
  }
};

}  // namespace structjit::kernels::channelwise
