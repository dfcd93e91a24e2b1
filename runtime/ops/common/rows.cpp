#include "runtime/ops/common/rows.hpp"

#include "core/dtype.hpp"
#include "core/text.hpp"

namespace structjit {

std::int64_t merged_stride(const Argument& tensor, int axes) {
  if (!tensor.has_elements()) return 0;
  std::int64_t row_stride = 0;
  std::int64_t merged = 1;
  for (int axis = axes - 1; axis >= 0; --axis) {
    if (tensor.extent(axis) == 1) continue;
    const std::int64_t stride = (*tensor.strides)[axis];
    if (merged == 1) row_stride = stride;
    if (stride != merged * row_stride) {
      fail(ErrorCode::unsupported_layout, tensor.name, " has stride ", stride, " along axis ", axis,
           ", but needs ", merged * row_stride, " for its rows to be evenly spaced");
    }
    merged *= tensor.extent(axis);
  }
  return row_stride;
}

kernels::Rows rows_of(const Argument& tensor) {
  if (!tensor) return {};
  const int last = tensor.rank() - 1;
  return {const_cast<void*>(tensor.data), merged_stride(tensor, last), 0,
          tensor.extent(last) == 1 ? 1 : (*tensor.strides)[last], tensor.extent(last)};
}

std::int64_t row_count(const Argument& tensor) {
  std::int64_t count = 1;
  for (int axis = 0; axis + 1 < tensor.rank(); ++axis) count *= (*tensor.shape)[axis];
  return count;
}

kernels::Rows dense_rows(void* data, std::int64_t stacks, std::int64_t size) {
  return {data, stacks * size, size, 1, size};
}

bool is_packable(const kernels::Rows& rows, DType dtype, std::int64_t pack) {
  const std::int64_t counts = rows.row_stride | rows.stack_stride | rows.size;
  return rows.data == nullptr ||
         (rows.stride == 1 && (counts & (pack - 1)) == 0 &&
          (reinterpret_cast<std::intptr_t>(rows.data) & (pack * size_of(dtype) - 1)) == 0);
}

}  // namespace structjit
