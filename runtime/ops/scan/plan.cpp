#include "runtime/ops/scan/plan.hpp"

namespace structjit::ops::scan {

RecurrencePlan::RecurrencePlan(const RecurrenceProblem& bucket, const Target& target)
    : bucket_(bucket) {
  if (bucket.sums_grad_c()) {
    sum_ = {add(strided_sum_kernel(bucket.c_dtype(), target)), target.kind, bucket.c_dtype()};
  }
}

KernelSource RecurrencePlan::source() const {
  // Without a gradient to sum, a shared coefficient is just a strided one.
  const bool only_strided = bucket_.coefficients == Coefficients::shared && !bucket_.has_grad_c();
  const Coefficients coefficients = only_strided ? Coefficients::strided : bucket_.coefficients;
  return KernelSource()
      .type("Data", bucket_.dtype)
      .type("Coefficient", bucket_.c_dtype())
      .flag("kBackward", bucket_.backward)
      .flag("kGradC", bucket_.has_grad_c())
      .flag("kLog", bucket_.log_coefficients)
      .enumerator("kCoefficients", "Coefficients",
                  kCoefficientsNames.at(static_cast<std::size_t>(coefficients)));
}

std::string_view RecurrencePlan::kernel_name() const {
  return bucket_.backward ? "linear_recurrence_backward" : "linear_recurrence";
}

void RecurrencePlan::issue(const void* operands, Launcher& launcher) const {
  kernels::ScanArguments arguments = *static_cast<const kernels::ScanArguments*>(operands);
  const std::int64_t partial_sums = cut(arguments);
  if (!sum_) {
    scan(arguments, launcher);
    return;
  }

  // The scan writes the gradient's terms to dense scratch, in the data's order of axes.
  const kernels::ScanOperand sums = arguments.grad_c;
  kernels::ScanOperand& terms = arguments.grad_c;
  std::array<kernels::SumAxis, kernels::kMaxBatchAxes + 1> axes{};
  std::size_t count = 0;
  std::int64_t size = 1;
  const auto add_axis = [&](std::int64_t extent, std::int64_t sum_stride) {
    axes[count++] = {extent, size, sum_stride};
    return std::exchange(size, size * extent);
  };
  const std::int64_t steps =
      bucket_.coefficients == Coefficients::constant ? partial_sums : arguments.length;
  for (int axis = 0; axis <= arguments.axes; ++axis) {
    if (axis == (bucket_.time_last() ? 0 : 1))
      terms.time_stride = add_axis(steps, sums.time_stride);
    if (axis < arguments.axes) {
      terms.strides[axis] = add_axis(arguments.extents[axis], sums.strides[axis]);
    }
  }
  terms.data = launcher.scratch(size * size_of(accumulator_of(bucket_.dtype)));
  scan(arguments, launcher);
  sum_->issue(launcher, terms.data, sums.data, {axes.data(), count});
}

}  // namespace structjit::ops::scan
