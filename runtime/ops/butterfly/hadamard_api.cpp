#include <algorithm>
#include <bit>

#include <structjit/butterfly.hpp>

#include "runtime/core/arithmetic.hpp"
#include "runtime/core/text.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/ops/butterfly/hadamard.hpp"
#include "runtime/ops/common/rows.hpp"

namespace structjit::detail {

void hadamard_transform(const Stream& stream, double scale, const TensorView<const void>& x,
                        const TensorView<void>& y) {
  Argument input("x", &x);
  Argument output("y", &y);
  check_view(input, stream.device());
  check_view(output, stream.device());
  if (is_complex(x.dtype())) {
    fail(ErrorCode::invalid_type, "x is ", x.dtype(), ", but must be f32, f64, f16 or bf16");
  }
  check_dtype(output, input);
  const std::int64_t size = x.rank() == 0 ? 0 : x.shape()[x.rank() - 1];
  if (!std::has_single_bit(static_cast<std::uint64_t>(size)) || size > butterfly::kLargestSize) {
    fail(ErrorCode::invalid_argument, "x has shape ", x.shape(),
         ", but its last axis must be a power of two up to ", butterfly::kLargestSize, ", such as ",
         std::min(ceil_power_of_two(size), butterfly::kLargestSize));
  }
  check_shape(output, x.shape(), "the shape of x");
  check_disjoint_or_in_place(output, {&input});
  if (!output.has_elements()) return;

  const kernels::HadamardArguments arguments{
      row_count(input), rows_of(input), rows_of(output), scale, nullptr, 0};
  const std::int64_t pack = std::min<std::int64_t>(16 / size_of(x.dtype()), size);
  const bool packable = is_packable(arguments.input, x.dtype(), pack) &&
                        is_packable(arguments.output, x.dtype(), pack);
  execute(stream, butterfly::kHadamardTransform.erase({x.dtype(), !packable, size, arguments.rows}),
          &arguments);
}

}  // namespace structjit::detail
