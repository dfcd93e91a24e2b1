#include "runtime/ops/scan/call.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/arithmetic.hpp"
#include "runtime/ops/scan/binder.hpp"

namespace structjit::ops::scan {
namespace {

using kernels::ScanArguments;
using kernels::ScanOperand;

/// Whether a tensor moves in the same packs as the output.
bool is_packable(const Argument& tensor, const ScanOperand& operand, const ScanCall& call) {
  if (!tensor) return true;
  const ScanArguments& arguments = call.arguments;
  const bool time_last = call.problem.time_last();
  const auto divisible = [&](std::int64_t count) {
    return (count & (call.problem.pack() - 1)) == 0;
  };
  bool packable = reinterpret_cast<std::uintptr_t>(tensor.data) % 16 == 0;
  if (time_last) {
    packable &= operand.time_stride == (call.problem.descending() ? -1 : 1);
  } else {
    packable &= operand.strides[0] == 1 && divisible(arguments.extents[0]) &&
                divisible(operand.time_stride);
  }
  // Rows may start anywhere in a pack, so long as they do so alike in every tensor.
  for (int axis = time_last ? 0 : 1; axis < arguments.axes; ++axis) {
    packable &= divisible(operand.strides[axis] - (time_last ? arguments.output.strides[axis] : 0));
  }
  return packable;
}

Coefficients classify_coefficients(const Tensors& tensors, const Argument& grad_c,
                                   const ScanCall& call) {
  const ScanArguments& arguments = call.arguments;
  const bool same_at_every_step = arguments.c.time_stride == 0 && tensors.c.has_elements();
  const bool summed =
      grad_c && element_count(*grad_c.shape) != element_count(*tensors.output.shape);
  if (summed) {
    return arguments.grad_c.time_stride == 0 ? Coefficients::constant : Coefficients::shared;
  }
  if (same_at_every_step && !grad_c && arguments.length != 1) return Coefficients::constant;
  const bool packable =
      is_packable(tensors.c, arguments.c, call) && is_packable(grad_c, arguments.grad_c, call);
  return packable && !call.problem.unaligned ? Coefficients::dense : Coefficients::strided;
}

}  // namespace

ScanCall describe(const Tensors& tensors, Mode mode) {
  // There is nothing to write to an empty gradient.
  const Argument none;
  const Argument& grad_c = tensors.grad_c.has_elements() ? tensors.grad_c : none;

  ScanCall call{};
  RecurrenceProblem& problem = call.problem;
  problem.dtype = tensors.output.dtype;
  problem.wide_c = tensors.c.dtype != problem.dtype;
  problem.backward = mode.backward;
  problem.grad_c = static_cast<bool>(grad_c);
  problem.reverse = mode.reverse;
  problem.log_coefficients = mode.log_coefficients;

  ScanArguments& arguments = call.arguments;
  arguments.length = (*tensors.output.shape)[mode.axis];
  arguments.sequences = arguments.extents[0] = 1;
  Binder binder(*tensors.output.shape, mode.axis, arguments);
  binder.bind(tensors.input, arguments.input, problem.descending());
  binder.bind(tensors.c, arguments.c, problem.descending());
  binder.bind(tensors.output, arguments.output, problem.descending());
  binder.bind(tensors.y, arguments.y, problem.descending());
  binder.bind(grad_c, arguments.grad_c, problem.descending());
  binder.bind(tensors.entering, arguments.entering);
  binder.bind(tensors.leaving, arguments.leaving);
  binder.bind(tensors.initial, arguments.initial);
  for (const std::int64_t axis : batch_axes(tensors.output, mode.axis)) {
    binder.add_batch_axis(static_cast<int>(axis));
  }

  const bool time_last =
      arguments.axes == 0 || (arguments.length > 1 && std::abs(arguments.output.time_stride) <
                                                          std::abs(arguments.output.strides[0]));
  problem.length = arguments.length;
  if (const Argument& offsets = tensors.offsets) {
    const std::int64_t count = offsets.extent(0) - 1;
    arguments.varlen = {.count = count,
                        .rows = arguments.sequences,
                        .length = arguments.length,
                        .offsets = static_cast<const int*>(offsets.data),
                        .offset_stride = (*offsets.strides)[0],
                        .slots = nullptr,
                        .slot_stride = 0,
                        .capacity = 0};
    arguments.descending = problem.descending();
    binder.add_varlen_axis(count);
    problem.varlen = true;
    problem.length = ceil_div(arguments.length, count);
  }
  arguments.axes = std::max(arguments.axes, 1);
  problem.layout = time_last ? Layout::time_last : Layout::channels_last;
  problem.nested = arguments.axes > problem.usual_axes();
  problem.sequences = arguments.sequences;
  problem.channels = time_last ? 1 : arguments.extents[0];
  problem.unaligned = !is_packable(tensors.input, arguments.input, call) ||
                      !is_packable(tensors.output, arguments.output, call) ||
                      !is_packable(tensors.y, arguments.y, call);
  problem.coefficients = classify_coefficients(tensors, grad_c, call);
  return call;
}

}  // namespace structjit::ops::scan
