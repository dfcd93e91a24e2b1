#include <structjit/spmm.hpp>

#include "core/arithmetic.hpp"
#include "runtime/engine/call.hpp"
#include "runtime/formats/tiles.hpp"
#include "runtime/ops/block_sparse/operands.hpp"
#include "runtime/ops/block_sparse/schema.hpp"
#include "runtime/ops/common/row_sum.hpp"
#include "runtime/ops/common/rows.hpp"
#include "runtime/ops/common/staging.hpp"

namespace structjit::ops::block_sparse {
namespace {

using kernels::BiasAxis;
using kernels::Matrix;

using namespace parameters;

constexpr std::array<std::string_view, 6> kActivations{"none", "relu", "gelu",
                                                       "silu", "tanh", "sigmoid"};
constexpr std::array<std::string_view, 3> kRoutes{"auto", "tiles", "rows"};
constexpr std::array<std::string_view, 3> kStreamK{"auto", "on", "off"};

// `pattern` is the schedule, whose layout may change in any release. If the coordinates are given,
// on a GPU, and no longer agree with it when a product runs, as in a graph's replay they may not,
// the result is NaN.
constexpr std::array kSpmmParameters{input("b"),
                                     input("values"),
                                     input("bias").of(Holds::data_or_wide).optional(),
                                     indices("pattern"),
                                     indices("block_rows").optional(),
                                     indices("block_columns").optional(),
                                     common::kEpilogueParameter,
                                     output("c"),
                                     integers("pattern_summary"),
                                     flag("transpose").by_default(false),
                                     choice("activation", kActivations),
                                     choice("route", kRoutes),
                                     choice("stream_k", kStreamK)};
constexpr std::array kSampledParameters{input("left"),
                                        input("right"),
                                        indices("pattern"),
                                        indices("block_rows").optional(),
                                        indices("block_columns").optional(),
                                        output("values"),
                                        integers("pattern_summary")};
// A layer's form: y = activation(x A^T + bias), for x of [..., columns].
constexpr std::array kLinearParameters{input("x").gradient(),
                                       input("values").gradient(),
                                       input("bias").of(Holds::data_or_wide).optional().gradient(),
                                       indices("pattern"),
                                       indices("block_rows").optional(),
                                       indices("block_columns").optional(),
                                       output("y").gradient(),
                                       integers("pattern_summary"),
                                       choice("activation", kActivations).forward_only()};

Precision precision_of(DType dtype) {
  return dtype == DType::f32   ? Precision::f32
         : dtype == DType::f16 ? Precision::f16
                               : Precision::bf16;
}

void check_sparse(const PatternSummary& summary, const Argument& schedule, const Argument& values) {
  if (!is_tile_size(summary.tile) || *schedule.shape != Dims{ScheduleView::word_count(summary)} ||
      (schedule.has_elements() && ((*schedule.strides)[0] != 1 || !is_aligned(schedule.data)))) {
    fail(ErrorCode::invalid_argument, "the schedule is not the one that was made for the pattern");
  }
  const Dims shape{summary.tiles, summary.tile, summary.tile};
  check_shape(values, shape, "one square for each tile of the pattern");
  const Dims dense = contiguous_strides(shape);
  for (int axis = 0; axis < shape.size() && summary.tiles > 0; ++axis) {
    if (shape[axis] > 1 && (*values.strides)[axis] != dense[axis]) {
      fail(ErrorCode::unsupported_layout, values.name, " has strides ", *values.strides,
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

/// A call's checked pattern, and the products with it.
struct Products {
  template <const auto& kParameters>
  Products(const Call& given, const Args<kParameters>& args)
      : call(given),
        summary(*args.template unpack<PatternSummary>("pattern_summary")),
        schedule(args["pattern"].data),
        rows(args["block_rows"]),
        columns(args["block_columns"]) {
    check_sparse(summary, args["pattern"], args["values"]);
  }

  struct Options {
    bool transpose = false;
    kernels::Nonlinearity activation{};
    SparseRoute route{};
    StreamK stream_k{};
    common::Epilogue epilogue{};
  };

  [[nodiscard]] kernels::PatternCheck describe_check(const Matrix& result) const;
  void multiply(const Argument& values, const Argument& b, const Argument& bias, const Argument& c,
                const Options& options) const;
  void sample(const Matrix& left, const Matrix& right, const Argument& values) const;

  const Call& call;
  PatternSummary summary;
  const void* schedule;
  const Argument& rows;
  const Argument& columns;
};

kernels::PatternCheck Products::describe_check(const Matrix& result) const {
  if (!rows && !columns) return {};
  for (const Argument* list : {&rows, &columns}) {
    if (!*list || *list->shape != Dims{summary.tiles} ||
        (summary.tiles > 1 && (*list->strides)[0] != 1)) {
      fail(ErrorCode::invalid_argument,
           "block_rows and block_columns must be contiguous, with one for each tile");
    }
  }
  return {static_cast<const int*>(rows.data),
          static_cast<const int*>(columns.data),
          ScheduleView(summary, schedule).links(false),
          summary.tiles,
          result,
          size_of(call.dtype()) / 2};
}

void Products::multiply(const Argument& values, const Argument& b, const Argument& bias,
                        const Argument& c, const Options& options) const {
  const auto [bias_axis, bias_vector] = describe_bias(bias, c);
  if (!c.has_elements()) return;

  const Sparse a{summary, schedule, values.data};
  const Matrix from = matrix_of(b);
  const Matrix to = matrix_of(c);
  SpmmOperands operands =
      spmm_operands(a, options.transpose, from, to, bias_vector, options.stream_k);
  operands.check = describe_check(to);
  operands.epilogue = options.epilogue.arguments();
  const bool vector = to.columns == 1;
  const bool column_major = is_column_major(from);
  const bool aligned = vector ? is_contiguous_vector(from) && is_contiguous_vector(to)
                              : has_packed_lines(from, c.dtype, column_major) &&
                                    has_packed_lines(to, c.dtype, column_major);
  SparseRoute route = options.route;
  if (route == SparseRoute::automatic) route = detail::route_for(summary, c.dtype, c.device.kind);
  const SpmmProblem problem{
      .precision = precision_of(c.dtype),
      .tile = summary.tile,
      .transposed = options.transpose,
      .scattered = route == SparseRoute::rows && summary.tile > 1,
      .vector = vector,
      .column_major = column_major && !vector,
      .unaligned = !aligned || !is_aligned(a.values),
      .bias = bias_axis,
      .activation = options.activation,
      .rows = to.rows,
      .inner = from.rows,
      .dense_columns = to.columns,
      .tiles = summary.tiles,
      .longest_row = operands.side.most_tiles,
      .fill = ceil_div(summary.nonzeros, std::max<std::int64_t>(summary.tiles, 1)),
      .epilogue = options.epilogue.code};
  execute(call.stream(), kSpmm.erase(problem), &operands);
}

void Products::sample(const Matrix& left, const Matrix& right, const Argument& values) const {
  if (!values.has_elements()) return;
  const DType dtype = call.dtype();
  SampledOperands operands = sampled_operands({summary, schedule, values.data}, left, right);
  operands.check = describe_check(
      {operands.arguments.values, summary.tiles * summary.tile, summary.tile, summary.tile, 1});
  const bool column_major = is_column_major(left);
  const bool aligned = is_aligned(values.data) && has_packed_lines(left, dtype, column_major) &&
                       has_packed_lines(right, dtype, column_major);
  execute(call.stream(),
          kSampledProduct.erase({precision_of(dtype), summary.tile, column_major, !aligned,
                                 summary.rows, summary.columns, left.columns, summary.tiles}),
          &operands);
}

void run_spmm(const Call& call) {
  const Args<kSpmmParameters> args(call);
  const Products products(call, args);
  const PatternSummary& summary = products.summary;
  const bool transpose = args.get<bool>("transpose");
  check_dense(args["b"], transpose ? summary.rows : summary.columns,
              transpose ? "rows" : "columns");
  check_shape(args["c"], with_extent(args["b"], 0, transpose ? summary.columns : summary.rows),
              "the shape of the product");
  products.multiply(
      args["values"], args["b"], args["bias"], args["c"],
      {transpose, args.get<kernels::Nonlinearity>("activation"), args.get<SparseRoute>("route"),
       args.get<StreamK>("stream_k"),
       common::Epilogue(call, Args<kSpmmParameters>::slot("epilogue"), args["c"], true)});
}

void run_sampled_product(const Call& call) {
  const Args<kSampledParameters> args(call);
  const Products products(call, args);
  check_dense(args["left"], products.summary.rows, "rows");
  check_shape(args["right"], with_extent(args["left"], 0, products.summary.columns),
              "the columns of the pattern, and then those of left");
  products.sample(matrix_of(args["left"]), matrix_of(args["right"]), args["values"]);
}

/// [..., features] as [features, rows].
Reshaped as_columns(const Argument& tensor) {
  if (!tensor) return {tensor, {}, {}};
  const int last = tensor.rank() - 1;
  const std::int64_t features = tensor.extent(last);
  const std::int64_t rows = row_count(tensor);
  return {tensor,
          {features, rows},
          {(*tensor.strides)[last], rows > 1 ? merged_stride(tensor, last) : features}};
}

void run_linear(const Call& call) {
  const Args<kLinearParameters> args(call);
  const Products products(call, args);
  const PatternSummary& summary = products.summary;
  const Argument& x = args["x"];
  if (x.rank() == 0 || x.extent(-1) != summary.columns || row_count(x) > kLargestExtent) {
    fail(ErrorCode::invalid_argument, "x has shape ", *x.shape, ", but must end in ",
         summary.columns, ", and have at most ", kLargestExtent, " rows");
  }
  check_shape(args.of_pass("y"), with_extent(x, x.rank() - 1, summary.rows),
              "the rows of x by those of the sparse matrix");
  check_shape(args["bias"], {summary.rows}, "the rows of the sparse matrix");
  if (args["grad_values"]) check_sparse(summary, args["pattern"], args["grad_values"]);

  const Reshaped input = as_columns(x);
  const Reshaped result = as_columns(args.of_pass("y"));
  if (!args.is_backward()) {
    products.multiply(args["values"], input, as_columns(args["bias"]), result,
                      {.activation = args.get<kernels::Nonlinearity>("activation")});
    return;
  }
  if (args["grad_x"])
    products.multiply(args["values"], result, kAbsent, as_columns(args["grad_x"]),
                      {.transpose = true});
  products.sample(matrix_of(result), matrix_of(input), args["grad_values"]);
  if (!args["grad_bias"]) return;
  execute(call.stream(), [&](Launcher& launcher) {
    common::sum_rows(launcher, args["grad_y"], args["grad_bias"]);
  });
}

constexpr Schema kLinearSchema{"sparse_linear", kSingleOrHalf, kLinearParameters, run_linear};
constexpr Schema kSpmmSchema{"spmm", kSingleOrHalf, kSpmmParameters, run_spmm};
constexpr Schema kSampledSchema{"sampled_product", kSingleOrHalf, kSampledParameters,
                                run_sampled_product};

}  // namespace

extern constinit const Family kFamily{{&kSpmm, &kSampledProduct},
                                      {&kSpmmSchema, &kSampledSchema, &kLinearSchema}};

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

}  // namespace structjit::detail
