#pragma once

#include "butterfly/arguments.hpp"
#include "kit/numbers.hpp"

namespace structjit::kernels {

/// Moves one of a BitReverseArguments's groups. `reverse` reverses the 32 bits of a number.
template <class T, class Reverse>
void reverse_group(const BitReverseArguments& arguments, i64 group, Reverse reverse) {
  const auto reversed = [&](u32 value, int bits) {
    return static_cast<i64>(u64{reverse(value)} >> (32 - bits));
  };
  const int group_bits = arguments.group_bits;
  const int other_bits = arguments.bits - group_bits;
  const i64 row = group >> other_bits;
  const i64 position = group - (row << other_bits);
  const Rows& input = arguments.input;
  const Rows& output = arguments.output;
  const T* from = static_cast<const T*>(input.data) + row * input.row_stride +
                  (reversed(position, other_bits) << group_bits) * input.stride;
  T* to = static_cast<T*>(output.data) + row * output.row_stride + position * output.stride;

  T values[kBitReverseGroup];
#pragma unroll
  for (int i = 0; i < kBitReverseGroup; ++i) {
    if (i < 1 << group_bits) values[i] = from[i * input.stride];
  }
#pragma unroll
  for (int i = 0; i < kBitReverseGroup; ++i) {
    if (i < 1 << group_bits)
      to[(reversed(i, group_bits) << other_bits) * output.stride] = values[i];
  }
}

}  // namespace structjit::kernels
