#pragma once

#include "butterfly/arguments.hpp"
#include "kit/numbers.hpp"

namespace structjit::kernels {

/// One element of a DiagMultArguments's output.
template <class T>
Wide<T> shifted_product(const DiagMultArguments& arguments, i64 row, i64 position) {
  const auto factor = [&](const Rows& tensor, i64 shift) {
    const i64 shifted = position + shift - (position + shift < tensor.size ? 0 : tensor.size);
    return widen(
        static_cast<const T*>(tensor.data)[row * tensor.row_stride + shifted * tensor.stride]);
  };
  using Value = Lanes<T, 1>;
  const Wide<T> first = factor(arguments.first, arguments.first_shift);
  return get_lane(broadcast<Value>(arguments.conjugate_first ? conjugate(first) : first) *
                      broadcast<Value>(factor(arguments.second, arguments.second_shift)),
                  0);
}

template <class T>
void write_product(const DiagMultArguments& arguments, i64 row, i64 position, Wide<T> product) {
  const Rows& output = arguments.output;
  write_element<T>(output.data, row * output.row_stride + position * output.stride,
                   arguments.wide_output, product);
}

}  // namespace structjit::kernels
