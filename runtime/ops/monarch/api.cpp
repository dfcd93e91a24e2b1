#include <limits>

#include <structjit/monarch.hpp>

#include "core/text.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/ops/common/rows.hpp"
#include "runtime/ops/monarch/schema.hpp"
#include "runtime/ops/monarch/weights.hpp"

namespace structjit::detail {
namespace {

using ops::monarch::BlockCall;
using ops::monarch::BlockProblem;
using ops::monarch::matrices_of;

/// The kernels number the rows of a padded tile with 32 bits.
constexpr std::int64_t kMostRows = std::numeric_limits<std::int32_t>::max() - (1 << 18);

/// `result` is y or its gradient.
BlockProblem check_product(const Argument& x, const Argument& first, const Argument& second,
                           const Argument& result) {
  check_dtype(first, x);
  check_dtype(result, x);
  BlockProblem problem = ops::monarch::problem_of_weights(first, second);
  const int last = x.rank() - 1;
  if (last < 0 || (*x.shape)[last] != problem.in_features()) {
    fail(ErrorCode::invalid_argument, "x has shape ", *x.shape, ", but ", first.name, " has shape ",
         *first.shape, " and takes ", problem.in_features(), " features");
  }
  Dims shape = *x.shape;
  shape[last] = problem.out_features();
  check_shape(result, shape, "the rows of x by the features that the weights give");
  problem.rows = row_count(x);
  if (problem.rows > kMostRows) {
    fail(ErrorCode::invalid_argument, "x has ", problem.rows, " rows, but a call takes at most ",
         kMostRows, "; split the batch");
  }
  return problem;
}

kernels::Matrix matrix_of(const Argument& data) {
  const kernels::Rows rows = rows_of(data);
  return {rows.data, data ? row_count(data) : 0, rows.size, rows.row_stride, rows.stride};
}

}  // namespace

void blockdiag_multiply(const Stream& stream, const TensorView<const void>& x,
                        const TensorView<const void>& w1, const TensorView<const void>* w2,
                        const TensorView<const void>* bias, const TensorView<void>& y) {
  Argument input("x", &x);
  Argument first(w2 != nullptr ? "w1" : "weight", &w1);
  Argument second("w2", w2);
  Argument offset("bias", bias);
  Argument output("y", &y);
  for (Argument* tensor : {&input, &first, &second, &offset, &output})
    check_view(*tensor, stream.device());
  const BlockProblem problem = check_product(input, first, second, output);
  check_dtype(offset, input);
  check_shape(offset, {problem.out_features()}, "the features of y");
  check_disjoint(output, {&input, &first, &second, &offset});
  if (problem.rows == 0) return;

  const BlockCall call{matrix_of(input), matrices_of(first), matrices_of(second), matrix_of(output),
                       matrix_of(offset)};
  execute(stream, ops::monarch::kBlockdiagMultiply.erase(problem), &call);
}

void blockdiag_multiply_backward(const Stream& stream, const TensorView<const void>& grad_y,
                                 const TensorView<const void>& x, const TensorView<const void>& w1,
                                 const TensorView<const void>* w2, const TensorView<void>* grad_x,
                                 const TensorView<void>* grad_w1, const TensorView<void>* grad_w2) {
  Argument incoming("grad_y", &grad_y);
  Argument input("x", &x);
  Argument first(w2 != nullptr ? "w1" : "weight", &w1);
  Argument second("w2", w2);
  Argument of_input("grad_x", grad_x);
  Argument of_first(w2 != nullptr ? "grad_w1" : "grad_weight", grad_w1);
  Argument of_second("grad_w2", grad_w2);
  for (Argument* tensor : {&incoming, &input, &first, &second, &of_input, &of_first, &of_second})
    check_view(*tensor, stream.device());
  BlockProblem problem = check_product(input, first, second, incoming);
  problem.backward = true;
  if (of_second && !second) fail(ErrorCode::invalid_argument, "grad_w2 is given, but w2 is not");
  for (const auto& [gradient, like] :
       {std::pair{&of_input, &input}, {&of_first, &first}, {&of_second, &second}}) {
    if (!*gradient) continue;
    check_dtype(*gradient, input);
    check_shape(*gradient, *like->shape, "the shape of its input");
    check_disjoint(*gradient, {&incoming, &input, &first, &second});
  }
  check_disjoint(of_input, {&of_first, &of_second});
  check_disjoint(of_first, {&of_second});

  BlockCall call{
      matrix_of(input), matrices_of(first), matrices_of(second), matrix_of(incoming), {}};
  if (of_input.has_elements()) call.grad_x = matrix_of(of_input);
  if (of_first) call.grad_first = matrices_of(of_first);
  if (of_second) call.grad_second = matrices_of(of_second);
  if (call.grad_x || call.grad_first || call.grad_second)
    execute(stream, ops::monarch::kBlockdiagMultiply.erase(problem), &call);
}

}  // namespace structjit::detail
