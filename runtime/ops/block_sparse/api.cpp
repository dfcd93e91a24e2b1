#include <structjit/spmm.hpp>

#include "core/arithmetic.hpp"
#include "core/tensor_checks.hpp"
#include "core/text.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/formats/tiles.hpp"
#include "runtime/ops/block_sparse/operands.hpp"
#include "runtime/ops/block_sparse/schema.hpp"
#include "runtime/ops/common/staging.hpp"

namespace structjit::ops::block_sparse {
namespace {

using kernels::BiasAxis;
using kernels::Matrix;

Precision precision_of(const Argument& values) {
  if (values.dtype == DType::f32) return Precision::f32;
  if (!is_16_bit(values.dtype)) {
    fail(ErrorCode::invalid_type, values.name, " is ", values.dtype,
         ", but must be f32, f16 or bf16");
  }
  return values.dtype == DType::f16 ? Precision::f16 : Precision::bf16;
}

template <class Enum>
void check_option(std::string_view name, Enum value, Enum last) {
  if (static_cast<unsigned>(value) > static_cast<unsigned>(last)) {
    fail(ErrorCode::invalid_argument, name, " is ", static_cast<int>(value),
         ", which is none of its enumerators");
  }
}

void check_sparse(const PatternSummary& summary, Argument& schedule, Argument& values,
                  Device device) {
  check_index_view(schedule, device);
  if (!is_tile_size(summary.tile) || *schedule.shape != Dims{ScheduleView::word_count(summary)} ||
      (schedule.has_elements() && ((*schedule.strides)[0] != 1 || !is_aligned(schedule.data)))) {
    fail(ErrorCode::invalid_argument, "the schedule is not the one that was made for the pattern");
  }
  check_view(values, device);
  const Dims shape{summary.tiles, summary.tile, summary.tile};
  check_shape(values, shape, "one square for each tile of the pattern");
  const Dims dense = contiguous_strides(shape);
  for (int axis = 0; axis < shape.size() && summary.tiles > 0; ++axis) {
    if (shape[axis] > 1 && (*values.strides)[axis] != dense[axis]) {
      fail(ErrorCode::unsupported_layout, "values has strides ", *values.strides,
           ", but must be contiguous");
    }
  }
}

/// `dense` is a vector or a matrix with `rows` rows. `meaning` says what those are.
void check_dense(const Argument& dense, std::int64_t rows, std::string_view meaning) {
  if ((dense.rank() != 1 && dense.rank() != 2) || (*dense.shape)[0] != rows) {
    fail(ErrorCode::invalid_argument, dense.name, " has shape ", *dense.shape, ", but must be [",
         rows, "] or [", rows, ", n], to match the ", meaning, " of the sparse matrix");
  }
  if (dense.rank() == 2 && (*dense.shape)[1] > kLargestExtent) {
    fail(ErrorCode::invalid_argument, dense.name, " has shape ", *dense.shape, ", but may have ",
         kLargestExtent, " columns at most");
  }
}

Dims with_rows(Dims shape, std::int64_t rows) {
  shape[0] = rows;
  return shape;
}

/// A vector is one column.
Matrix matrix_of(const Argument& dense) {
  const bool is_vector = dense.rank() == 1;
  return {const_cast<void*>(dense.data), (*dense.shape)[0], is_vector ? 1 : (*dense.shape)[1],
          (*dense.strides)[0], is_vector ? 0 : (*dense.strides)[1]};
}

bool is_column_major(const Matrix& matrix) {
  return matrix.columns == 1 || (matrix.row_stride == 1 && matrix.column_stride != 1);
}

bool has_packed_lines(const Matrix& matrix, DType dtype, bool column_major) {
  return has_packed_rows(column_major ? matrix.transposed() : matrix, dtype);
}

bool is_contiguous_vector(const Matrix& vector) {
  return is_aligned(vector.data) && (vector.row_stride == 1 || vector.rows <= 1);
}

std::pair<BiasAxis, kernels::Bias> describe_bias(const Argument& bias, const Argument& c) {
  if (!bias) return {BiasAxis::none, {}};
  check_broadcasts(bias, *c.shape, "the shape of c");
  const std::int64_t row_stride = broadcast_stride(bias, 0, c.rank());
  const std::int64_t column_stride = c.rank() == 2 ? broadcast_stride(bias, 1, 2) : 0;
  if (row_stride != 0 && column_stride != 0) {
    fail(ErrorCode::invalid_argument, "bias has shape ", *bias.shape,
         ", but must have one value for each row of c, or one for each column");
  }
  const bool wide = bias.dtype != c.dtype;
  // One column has a stride of 0, and still must give the Problem that more columns would.
  if (column_stride != 0 || (c.rank() == 2 && row_stride == 0)) {
    return {BiasAxis::columns, {bias.data, (*c.shape)[1], column_stride, wide}};
  }
  return {BiasAxis::rows, {bias.data, (*c.shape)[0], row_stride, wide}};
}

kernels::PatternCheck describe_check(const detail::SparseOperand& a, const Matrix& result,
                                     DType dtype, Device device) {
  if (a.block_rows == nullptr) return {};
  Argument rows("block_rows", a.block_rows);
  Argument columns("block_columns", a.block_columns);
  for (Argument* list : {&rows, &columns}) {
    check_index_view(*list, device);
    if (!*list || *list->shape != Dims{a.summary.tiles} ||
        (a.summary.tiles > 1 && (*list->strides)[0] != 1)) {
      fail(ErrorCode::invalid_argument, list->name, " must be contiguous, with one for each tile");
    }
  }
  return {static_cast<const int*>(rows.data),
          static_cast<const int*>(columns.data),
          ScheduleView(a.summary, a.schedule.data()).links(false),
          a.summary.tiles,
          result,
          size_of(dtype) / 2};
}

}  // namespace
}  // namespace structjit::ops::block_sparse

namespace structjit::detail {

using namespace ops::block_sparse;

SparseRoute route_for(const PatternSummary& pattern, DType dtype, DeviceKind device) {
  const auto tile = static_cast<double>(pattern.tile);
  double least_in_tile = tile_cost(pattern.tile, dtype, device);
  // The row route reads whole tiles too, and tensor cores need little longer than that takes.
  if (device == DeviceKind::cuda && is_16_bit(dtype)) least_in_tile = tile / 4;
  const bool is_thin =
      static_cast<double>(pattern.nonzeros) < least_in_tile * static_cast<double>(pattern.tiles);
  return pattern.tile == 1 || is_thin ? SparseRoute::rows : SparseRoute::tiles;
}

void spmm(const Stream& stream, SpmmMode mode, SparseOperand a,
          const TensorView<const void>& values, const TensorView<const void>& b,
          const TensorView<void>& c, const TensorView<const void>* bias) {
  const Device device = stream.device();
  const PatternSummary& pattern = a.summary;
  Argument schedule("the sparse matrix", &a.schedule);
  Argument tiles("values", &values);
  Argument input("b", &b);
  Argument output("c", &c);
  Argument offsets("bias", bias);
  check_option("activation", mode.activation, Activation::sigmoid);
  check_option("route", mode.route, SparseRoute::rows);
  check_option("stream_k", mode.stream_k, StreamK::off);
  check_sparse(pattern, schedule, tiles, device);
  for (Argument* argument : {&input, &output, &offsets}) check_view(*argument, device);
  const Precision precision = precision_of(tiles);
  check_dtype(input, tiles);
  check_dtype(output, tiles);
  check_dtype_or_accumulator(offsets, tiles);
  const std::int64_t rows = mode.transpose ? pattern.columns : pattern.rows;
  const std::int64_t inner = mode.transpose ? pattern.rows : pattern.columns;
  check_dense(input, inner, mode.transpose ? "rows" : "columns");
  check_shape(output, with_rows(b.shape(), rows), "the shape of the product");
  const auto [bias_axis, bias_vector] = describe_bias(offsets, output);
  check_disjoint(output, {&schedule, &tiles, &input, &offsets});
  if (!output.has_elements()) return;

  const Matrix from = matrix_of(input);
  const Matrix to = matrix_of(output);
  SpmmOperands operands = spmm_operands({pattern, a.schedule.data(), values.data()}, mode.transpose,
                                        from, to, bias_vector, mode.stream_k);
  operands.check = describe_check(a, to, c.dtype(), device);
  const bool vector = to.columns == 1;
  const bool column_major = is_column_major(from);
  const bool aligned = vector ? is_contiguous_vector(from) && is_contiguous_vector(to)
                              : has_packed_lines(from, c.dtype(), column_major) &&
                                    has_packed_lines(to, c.dtype(), column_major);
  const SparseRoute route = mode.route == SparseRoute::automatic
                                ? route_for(pattern, c.dtype(), device.kind)
                                : mode.route;
  const SpmmProblem problem{
      .precision = precision,
      .tile = pattern.tile,
      .transposed = mode.transpose,
      .scattered = route == SparseRoute::rows && pattern.tile > 1,
      .vector = vector,
      .column_major = column_major && !vector,
      .unaligned = !aligned || !is_aligned(values.data()),
      .bias = bias_axis,
      .activation = static_cast<kernels::Nonlinearity>(mode.activation),
      .rows = rows,
      .inner = inner,
      .dense_columns = to.columns,
      .tiles = pattern.tiles,
      .longest_row = operands.side.most_tiles,
      .fill = ceil_div(pattern.nonzeros, std::max<std::int64_t>(pattern.tiles, 1))};
  execute(stream, kSpmm.erase(problem), &operands);
}

void sampled_product(const Stream& stream, SparseOperand pattern,
                     const TensorView<const void>& left, const TensorView<const void>& right,
                     const TensorView<void>& values) {
  const PatternSummary& summary = pattern.summary;
  Argument schedule("the pattern", &pattern.schedule);
  Argument first("left", &left);
  Argument second("right", &right);
  Argument output("values", &values);
  check_sparse(summary, schedule, output, stream.device());
  check_view(first, stream.device());
  check_view(second, stream.device());
  const Precision precision = precision_of(output);
  check_dtype(first, output);
  check_dtype(second, output);
  check_dense(first, summary.rows, "rows");
  check_shape(second, with_rows(left.shape(), summary.columns),
              "the columns of the pattern, and then those of left");
  check_disjoint(output, {&schedule, &first, &second});
  if (!output.has_elements()) return;

  SampledOperands operands = sampled_operands({summary, pattern.schedule.data(), values.data()},
                                              matrix_of(first), matrix_of(second));
  const Matrix stacked{values.data(), summary.tiles * summary.tile, summary.tile, summary.tile, 1};
  operands.check = describe_check(pattern, stacked, values.dtype(), stream.device());
  const bool column_major = is_column_major(operands.arguments.left);
  const bool aligned = is_aligned(values.data()) &&
                       has_packed_lines(operands.arguments.left, values.dtype(), column_major) &&
                       has_packed_lines(operands.arguments.right, values.dtype(), column_major);
  execute(stream,
          kSampledProduct.erase({precision, summary.tile, column_major, !aligned, summary.rows,
                                 summary.columns, operands.arguments.left.columns, summary.tiles}),
          &operands);
}

}  // namespace structjit::detail
