#include <algorithm>

#include <structjit/butterfly.hpp>

#include "core/text.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/ops/butterfly/schema.hpp"
#include "runtime/ops/common/rows.hpp"

namespace structjit::detail {
namespace {

using kernels::Rows;
using ops::butterfly::ButterflyCall;
using ops::butterfly::ButterflyProblem;

/// Returns n.
std::int64_t check_twiddle(const Argument& twiddle) {
  const Dims& shape = *twiddle.shape;
  constexpr std::string_view kLayout = "[stacks, blocks, log2(n), n/2, 2, 2]";
  if (shape.size() != 6 || shape[1] == 0 ||
      shape[2] > kernels::log2_of(ops::butterfly::kLargestSize)) {
    fail(ErrorCode::invalid_argument, "twiddle has shape ", shape, ", but needs ", kLayout,
         ", with at least one block and n at most ", ops::butterfly::kLargestSize);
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
                          const Argument& bias, ButterflyMode mode, ButterflyCall& call) {
  check_dtype(result, x);
  check_dtype_or_accumulator(twiddle, x);
  check_dtype(bias, twiddle);
  const std::int64_t size = check_twiddle(twiddle);
  const std::int64_t stacks = (*twiddle.shape)[0];
  check_data_shapes(x, result, stacks, size);
  check_broadcasts(bias, {stacks, (*result.shape)[2]}, "the stacks and the output size");
  check_dense_from(twiddle, mode.base4 ? 2 : 3);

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
  problem.decreasing = !mode.increasing_stride;
  problem.base4 = mode.base4;
  problem.blocks =
      static_cast<ops::butterfly::Blocks>(std::min<std::int64_t>(arguments.blocks, 3) - 1);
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
  return ops::butterfly::kButterflyMultiply.erase(problem);
}

}  // namespace

void butterfly_multiply(const Stream& stream, ButterflyMode mode,
                        const TensorView<const void>& twiddle, const TensorView<const void>& x,
                        const TensorView<void>& y, const TensorView<const void>* bias) {
  Argument twiddles("twiddle", &twiddle);
  Argument input("x", &x);
  Argument output("y", &y);
  Argument addend("bias", bias);
  for (Argument* tensor : {&twiddles, &input, &output, &addend})
    check_view(*tensor, stream.device());
  ButterflyCall call{};
  ButterflyProblem problem = describe(twiddles, input, output, addend, mode, call);
  check_disjoint_or_in_place(output, {&input});
  check_disjoint(output, {&twiddles, &addend});
  if (!output.has_elements()) return;

  call.arguments.output = stacked_rows(output, y.shape()[2]);
  call.arguments.bias = stacked_rows(addend, y.shape()[2]);
  execute(stream, with_alignment(problem, call), &call);
}

void butterfly_multiply_backward(const Stream& stream, ButterflyMode mode,
                                 const TensorView<const void>& grad_y,
                                 const TensorView<const void>& twiddle,
                                 const TensorView<const void>& x, const TensorView<void>* grad_x,
                                 const TensorView<void>* grad_twiddle,
                                 const TensorView<void>* grad_bias) {
  Argument incoming("grad_y", &grad_y);
  Argument twiddles("twiddle", &twiddle);
  Argument input("x", &x);
  Argument of_input("grad_x", grad_x);
  Argument of_twiddles("grad_twiddle", grad_twiddle);
  Argument of_bias("grad_bias", grad_bias);
  for (Argument* tensor : {&incoming, &twiddles, &input, &of_input, &of_twiddles, &of_bias}) {
    check_view(*tensor, stream.device());
  }
  ButterflyCall call{};
  ButterflyProblem problem = describe(twiddles, input, incoming, of_bias, mode, call);
  check_dtype(of_input, input);
  check_dtype(of_twiddles, twiddles);
  check_shape(of_input, x.shape(), "the shape of x");
  check_shape(of_twiddles, twiddle.shape(), "the shape of twiddle");
  check_dense_from(of_twiddles, 0);
  check_disjoint(of_input, {&incoming, &twiddles, &input, &of_twiddles, &of_bias});
  check_disjoint(of_twiddles, {&incoming, &twiddles, &input, &of_bias});
  check_disjoint(of_bias, {&incoming, &twiddles, &input});
  if (!of_input.has_elements() && !of_twiddles.has_elements() && !of_bias.has_elements()) return;

  problem.backward = true;
  problem.grad_twiddle = of_twiddles.has_elements();
  problem.shared_input = of_input.has_elements() && x.shape()[1] != problem.stacks;
  call.arguments.grad_output = stacked_rows(incoming, grad_y.shape()[2]);
  call.grad_x = stacked_rows(of_input, x.shape()[2]);
  call.grad_twiddle = const_cast<void*>(of_twiddles.data);
  call.grad_bias = stacked_rows(of_bias, grad_y.shape()[2]);
  execute(stream, with_alignment(problem, call), &call);
}

}  // namespace structjit::detail

void structjit::ops::butterfly::multiply(Launcher& launcher, const TensorView<const void>& twiddle,
                                         const TensorView<const void>& x, const TensorView<void>& y,
                                         bool adjoint) {
  const Argument input("x", &x);
  const Argument output("y", &y);
  ButterflyCall call{};
  ButterflyProblem problem =
      detail::describe({"twiddle", &twiddle}, input, output, {}, {true, false}, call);
  // Only the twiddle's gradient would read a backward pass's input, so `x` stands in for it.
  problem.backward = adjoint;
  if (adjoint) call.arguments.grad_output = call.arguments.input;
  (adjoint ? call.grad_x : call.arguments.output) = detail::stacked_rows(output, y.shape()[2]);
  launcher.run(detail::with_alignment(problem, call), &call);
}
