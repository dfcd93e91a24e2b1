#include <structjit/butterfly.hpp>

#include "runtime/core/arithmetic.hpp"
#include "runtime/core/text.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/ops/butterfly/bit_reverse.hpp"
#include "runtime/ops/common/rows.hpp"

namespace structjit::detail {

void bit_reverse(const Stream& stream, const TensorView<const void>& x, const TensorView<void>& y) {
  Argument input("x", &x);
  Argument output("y", &y);
  for (Argument* tensor : {&input, &output}) check_view(*tensor, stream.device());
  check_dtype(output, input);
  const std::int64_t size = x.rank() > 0 ? x.shape()[x.rank() - 1] : 0;
  if (size > butterfly::kLargestSize || size != ceil_power_of_two(size)) {
    fail(ErrorCode::invalid_argument, "x has shape ", x.shape(),
         ", but its last axis must be a power of two up to ", butterfly::kLargestSize);
  }
  check_shape(output, x.shape(), "the shape of x");
  check_disjoint(output, {&input});
  if (!output.has_elements()) return;
  const auto arguments =
      butterfly::bit_reverse_arguments(row_count(output), rows_of(input), rows_of(output));
  execute(stream, butterfly::kBitReverse.erase({x.dtype(), element_count(x.shape())}), &arguments);
}

}  // namespace structjit::detail
