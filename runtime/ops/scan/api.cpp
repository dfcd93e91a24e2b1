#include <structjit/scan.hpp>

#include "core/text.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/ops/scan/call.hpp"
#include "runtime/ops/scan/schema.hpp"

namespace structjit::detail {
namespace {

using ops::scan::Tensors;

/// Returns the axis of time, counted from the front.
int check_types_and_shapes(Tensors& tensors, Device device, int given_axis) {
  auto& [input, c, output, entering, leaving, y, initial, grad_c] = tensors;
  for (Argument* tensor : {&input, &c, &output, &entering, &leaving, &y, &initial, &grad_c}) {
    check_view(*tensor, device);
  }
  check_dtype(output, input);
  check_dtype(y, input);
  check_dtype(grad_c, c);
  for (const Argument* tensor : {&c, &entering, &leaving, &initial}) {
    check_dtype_or_accumulator(*tensor, input);
  }

  const int axis = check_axis(given_axis, input);
  constexpr std::string_view kDataShape = "the shape of the data";
  check_shape(output, *input.shape, kDataShape);
  check_shape(y, *input.shape, kDataShape);
  check_broadcasts(c, *input.shape, kDataShape);
  check_shape(grad_c, *c.shape, "the shape of c");

  if (entering || leaving || initial) {
    Dims batch;
    for (int other = 0; other < input.rank(); ++other) {
      if (other != axis) batch.push_back((*input.shape)[other]);
    }
    constexpr std::string_view kBatchShape = "the shape of the data without the scanned axis";
    check_broadcasts(entering, batch, kBatchShape);
    check_broadcasts(initial, batch, kBatchShape);
    check_shape(leaving, batch, kBatchShape);
  }
  return axis;
}

void check_and_run(const Stream& stream, Tensors& tensors, RecurrenceMode mode, bool backward) {
  const int axis = check_types_and_shapes(tensors, stream.device(), mode.axis);
  const auto& [input, c, output, entering, leaving, y, initial, grad_c] = tensors;
  check_disjoint_or_in_place(output, {&input, &c});
  check_disjoint(output, {&entering, &y, &initial});
  if (leaving) {
    check_disjoint_or_in_place(leaving, {&entering});
    check_disjoint(leaving, {&input, &c, &output, &y, &initial});
  }
  if (grad_c) check_disjoint(grad_c, {&input, &c, &output, &entering, &leaving, &y, &initial});

  if (!output.has_elements() && !leaving.has_elements() && !grad_c.has_elements()) return;
  const ops::scan::Call call =
      ops::scan::describe(tensors, {backward, mode.reverse, mode.log_coefficients, axis});
  execute(stream, ops::scan::kLinearRecurrence.erase(call.problem), &call.arguments);
}

}  // namespace

void linear_recurrence(const Stream& stream, RecurrenceMode mode, const TensorView<const void>& x,
                       const TensorView<const void>& c, const TensorView<void>& y,
                       const TensorView<const void>* initial, const TensorView<void>* final_state) {
  Tensors tensors{.input = {"x", &x},
                  .c = {"c", &c},
                  .output = {"y", &y},
                  .entering = {"initial", initial},
                  .leaving = {"final_state", final_state}};
  check_and_run(stream, tensors, mode, /*backward=*/false);
}

void linear_recurrence_backward(const Stream& stream, RecurrenceMode mode,
                                const TensorView<const void>& grad_y,
                                const TensorView<const void>& c, const TensorView<const void>* y,
                                const TensorView<void>& grad_x, const TensorView<void>* grad_c,
                                const TensorView<const void>* initial,
                                const TensorView<const void>* grad_final,
                                const TensorView<void>* grad_initial) {
  if (grad_c != nullptr && y == nullptr) {
    fail(ErrorCode::invalid_argument, "grad_c needs y, the result of the forward call");
  }
  if (grad_initial != nullptr && initial == nullptr) {
    fail(ErrorCode::invalid_argument, "grad_initial is given, but initial is not");
  }
  Tensors tensors{.input = {"grad_y", &grad_y},
                  .c = {"c", &c},
                  .output = {"grad_x", &grad_x},
                  .entering = {"grad_final", grad_final},
                  .leaving = {"grad_initial", grad_initial},
                  .y = {"y", grad_c != nullptr ? y : nullptr},
                  .initial = {"initial", initial},
                  .grad_c = {"grad_c", grad_c}};
  check_and_run(stream, tensors, mode, /*backward=*/true);
}

}  // namespace structjit::detail
