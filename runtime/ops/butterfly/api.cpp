#include <algorithm>

#include "runtime/engine/call.hpp"
#include "runtime/ops/butterfly/bit_reverse.hpp"
#include "runtime/ops/butterfly/diag_mult.hpp"
#include "runtime/ops/butterfly/hadamard_kronecker.hpp"
#include "runtime/ops/common/rows.hpp"

namespace structjit::ops::butterfly {
namespace {

using namespace parameters;
using kernels::Rows;

constexpr std::array kLinearParameters{
    input("twiddle").of(Holds::data_or_wide).gradient(),
    input("x").gradient(),
    input("bias").typed_like("twiddle").optional().gradient().not_saved(),
    output("y").may_be("x").gradient(),
    flag("increasing_stride").by_default(true),
    flag("base4").by_default(false)};
constexpr std::array kParameters =
    joined(kLinearParameters, std::array{common::kEpilogueParameter});

/// Returns n.
std::int64_t check_twiddle(const Argument& twiddle) {
  const Dims& shape = *twiddle.shape;
  constexpr std::string_view kLayout = "[stacks, blocks, log2(n), n/2, 2, 2]";
  if (shape.size() != 6 || shape[1] == 0 || shape[2] > kernels::log2_of(kLargestSize)) {
    fail(ErrorCode::invalid_argument, "twiddle has shape ", shape, ", but needs ", kLayout,
         ", with at least one block and n at most ", kLargestSize);
  }
  const std::int64_t size = std::int64_t{1} << shape[2];
  check_shape(twiddle, {shape[0], shape[1], shape[2], size / 2, 2, 2}, kLayout);
  return size;
}

void check_dense_from(const Argument& tensor, int first_axis) {
  if (!tensor.has_elements()) return;
  const Dims dense = contiguous_strides(*tensor.shape);
  for (int axis = first_axis; axis < tensor.rank(); ++axis) {
    if ((*tensor.shape)[axis] > 1 && (*tensor.strides)[axis] != dense[axis]) {
      fail(ErrorCode::unsupported_layout, tensor.name, " has stride ", (*tensor.strides)[axis],
           " along axis ", axis, ", but needs ", dense[axis]);
    }
  }
}

/// `result` is y or its gradient.
void check_data_shapes(const Argument& x, const Argument& result, std::int64_t stacks,
                       std::int64_t size) {
  if (x.rank() != 3 || ((*x.shape)[1] != stacks && (*x.shape)[1] != 1)) {
    fail(ErrorCode::invalid_argument, "x has shape ", *x.shape, ", but needs [batch, ", stacks,
         ", input size], for the twiddle's stacks, or [batch, 1, input size]");
  }
  const std::int64_t batch = (*x.shape)[0];
  const Dims& shape = *result.shape;
  if (shape.size() != 3 || shape[0] != batch || shape[1] != stacks || shape[2] > size) {
    fail(ErrorCode::invalid_argument, result.name, " has shape ", shape, ", but needs [", batch,
         ", ", stacks, ", output size], with an output size of at most n = ", size);
  }
}

/// A tensor that broadcasts to [rows, stacks, size].
Rows stacked_rows(const Argument& tensor, std::int64_t size) {
  if (!tensor.has_elements()) return {};
  return {const_cast<void*>(tensor.data), broadcast_stride(tensor, 0, 3),
          broadcast_stride(tensor, 1, 3), size == 1 ? 1 : broadcast_stride(tensor, 2, 3), size};
}

/// Checks what both passes share. `bias` is the bias or its gradient.
ButterflyProblem describe(const Argument& twiddle, const Argument& x, const Argument& result,
                          const Argument& bias, bool increasing_stride, bool base4,
                          ButterflyCall& call) {
  const std::int64_t size = check_twiddle(twiddle);
  const std::int64_t stacks = (*twiddle.shape)[0];
  check_data_shapes(x, result, stacks, size);
  check_broadcasts(bias, {stacks, (*result.shape)[2]}, "the stacks and the output size");
  check_dense_from(twiddle, base4 ? 2 : 3);

  kernels::ButterflyArguments& arguments = call.arguments;
  arguments.rows = (*x.shape)[0];
  arguments.stacks = stacks;
  arguments.blocks = (*twiddle.shape)[1];
  arguments.twiddles = {const_cast<void*>(twiddle.data), broadcast_stride(twiddle, 0, 6),
                        broadcast_stride(twiddle, 1, 6), broadcast_stride(twiddle, 2, 6)};
  arguments.input = stacked_rows(x, std::min((*x.shape)[2], size));

  ButterflyProblem problem{};
  problem.dtype = x.dtype;
  problem.wide_twiddle = twiddle.dtype != x.dtype;
  problem.decreasing = !increasing_stride;
  problem.base4 = base4;
  problem.blocks = static_cast<Blocks>(std::min<std::int64_t>(arguments.blocks, 3) - 1);
  problem.size = size;
  problem.rows = arguments.rows;
  problem.stacks = stacks;
  return problem;
}

auto with_alignment(ButterflyProblem problem, const ButterflyCall& call) {
  const kernels::ButterflyArguments& arguments = call.arguments;
  const std::int64_t pack = std::min<std::int64_t>(16 / size_of(problem.dtype), problem.size);
  const auto& [twiddles, stack_stride, block_stride, step_stride] = arguments.twiddles;
  const int twiddle_pack = std::min(16 / size_of(problem.twiddle_dtype()), 4);
  problem.unaligned =
      problem.size > 1 && !is_packable({twiddles, stack_stride, block_stride, 1, step_stride},
                                       problem.twiddle_dtype(), twiddle_pack);
  for (const Rows* rows :
       {&arguments.input, &arguments.output, &arguments.grad_output, &call.grad_x}) {
    problem.unaligned |= !is_packable(*rows, problem.dtype, pack);
  }
  return kButterflyMultiply.erase(problem);
}

/// `result` and `bias` are y and the bias, or their gradients.
template <const auto& kOwnParameters>
void run_stacks(const Call& given, const Argument& x, const Argument& grad_x,
                const Argument& result, const Argument& bias,
                const common::Epilogue& epilogue = {}) {
  const Args<kOwnParameters> args(given);
  ButterflyCall call{};
  ButterflyProblem problem =
      describe(args["twiddle"], x, result, bias, args.template get<bool>("increasing_stride"),
               args.template get<bool>("base4"), call);
  check_dense_from(args["grad_twiddle"], 0);
  if (!given.writes()) return;

  const Rows result_rows = stacked_rows(result, result.extent(2));
  const Rows bias_rows = stacked_rows(bias, result.extent(2));
  if (args.is_backward()) {
    problem.backward = true;
    problem.grad_twiddle = args["grad_twiddle"].has_elements();
    problem.shared_input = grad_x.has_elements() && x.extent(1) != problem.stacks;
    call.arguments.grad_output = result_rows;
    call.grad_x = stacked_rows(grad_x, x.extent(2));
    call.grad_twiddle = const_cast<void*>(args["grad_twiddle"].data);
    call.grad_bias = bias_rows;
  } else {
    call.arguments.output = result_rows;
    call.arguments.bias = bias_rows;
    call.epilogue = epilogue.arguments();
    problem.epilogue = epilogue.code;
  }
  execute(given.stream(), with_alignment(problem, call), &call);
}

void run(const Call& call) {
  const Args<kParameters> args(call);
  run_stacks<kParameters>(
      call, args["x"], args["grad_x"], args.of_pass("y"), args.of_pass("bias"),
      common::Epilogue(call, Args<kParameters>::slot("epilogue"), args.of_pass("y")));
}

/// [..., stacks * size] as [rows, stacks, size], or a bias as [stacks, size].
Reshaped in_stacks(const Argument& tensor, std::int64_t stacks, bool has_rows = true) {
  const Rows rows = rows_of(tensor);
  const std::int64_t size = rows.size / stacks;
  if (!has_rows || !tensor) return {tensor, {stacks, size}, {size * rows.stride, rows.stride}};
  return {tensor,
          {row_count(tensor), stacks, size},
          {rows.row_stride, size * rows.stride, rows.stride}};
}

/// A layer's form: every stack reads x, [..., inputs], and their results lie side by side in y.
void run_linear(const Call& call) {
  const Args<kLinearParameters> args(call);
  const Argument& x = args["x"];
  const Argument& result = args.of_pass("y");
  const std::int64_t size = check_twiddle(args["twiddle"]);
  const std::int64_t stacks = args["twiddle"].extent(0);
  if (x.rank() == 0) fail(ErrorCode::invalid_argument, "x has shape [], but needs [..., inputs]");
  const std::int64_t outputs = result.rank() == 0 ? 0 : result.extent(-1);
  if (stacks == 0 || outputs % stacks != 0 || outputs > stacks * size) {
    fail(ErrorCode::invalid_argument, result.name, " has shape ", *result.shape,
         ", but needs up to n = ", size, " outputs from each of the twiddle's ", stacks, " stacks");
  }
  check_shape(result, with_extent(x, x.rank() - 1, outputs), "the rows of x by the outputs");
  check_shape(args.of_pass("bias"), {outputs}, "the outputs");
  if (stacks > 1 && !args.is_backward()) check_disjoint(result, x);
  run_stacks<kLinearParameters>(call, in_stacks(x, 1), in_stacks(args["grad_x"], 1),
                                in_stacks(result, stacks),
                                in_stacks(args.of_pass("bias"), stacks, false));
}

constexpr Schema kSchema{"butterfly_multiply", kAllNumbers, kParameters, run};
constexpr Schema kLinearSchema{"butterfly_linear", kAllNumbers, kLinearParameters, run_linear};

}  // namespace

std::int64_t check_power_of_two(const Argument& x) {
  const std::int64_t size = x.rank() == 0 ? 0 : x.extent(-1);
  if (size != ceil_power_of_two(size) || size > kLargestSize) {
    fail(ErrorCode::invalid_argument, x.name, " has shape ", *x.shape,
         ", but its last axis must be a power of two up to ", kLargestSize, ", such as ",
         std::min(ceil_power_of_two(size), kLargestSize));
  }
  return size;
}

void multiply(Launcher& launcher, const TensorView<const void>& twiddle,
              const TensorView<const void>& x, const TensorView<void>& y, bool adjoint) {
  const Argument output("y", &y);
  ButterflyCall call{};
  ButterflyProblem problem =
      describe({"twiddle", &twiddle}, {"x", &x}, output, {}, true, false, call);
  // Only the twiddle's gradient would read a backward pass's input, so `x` stands in for it.
  problem.backward = adjoint;
  if (adjoint) call.arguments.grad_output = call.arguments.input;
  (adjoint ? call.grad_x : call.arguments.output) = stacked_rows(output, y.shape()[2]);
  launcher.run(with_alignment(problem, call), &call);
}

extern constinit const Family kFamily{
    {&kButterflyMultiply, &kHadamardTransform, &kHadamardKronecker, &kDiagMult, &kBitReverse},
    {&kSchema, &kLinearSchema, &kHadamardSchema, &kDiagMultSchema, &kBitReverseSchema}};

}  // namespace structjit::ops::butterfly
