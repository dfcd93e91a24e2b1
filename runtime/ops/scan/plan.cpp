#include "runtime/ops/scan/plan.hpp"

#include "runtime/ops/common/channelwise.hpp"

namespace structjit::ops::scan {

RecurrencePlan::RecurrencePlan(const RecurrenceProblem& bucket, const Target& target)
    : bucket_(bucket) {
  if (bucket.sums_grad_c()) {
    sum_ = {add(strided_sum_kernel(bucket.c_dtype(), target)), target.kind, bucket.c_dtype()};
  }
  if (bucket.varlen) {
    const int threads = target.kind == DeviceKind::cuda ? kernels::kFillThreads : 0;
    fill_unused_ = add(source()
                           .flag("kTimeLast", bucket.time_last())
                           .instantiate("scan/fill_unused.hpp", "FillUnusedSteps",
                                        "linear_recurrence_fill", threads));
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
      .flag("kVarlen", bucket_.varlen)
      .enumerator("kCoefficients", "Coefficients",
                  kCoefficientsNames.at(static_cast<std::size_t>(coefficients)));
}

std::string_view RecurrencePlan::kernel_name() const {
  return bucket_.backward ? "linear_recurrence_backward" : "linear_recurrence";
}

void RecurrencePlan::scan_and_fill(kernels::ScanArguments& arguments, Launcher& launcher) const {
  scan(arguments, launcher);
  if (!fill_unused_ || arguments.sequences == 0) return;
  const bool is_small = arguments.varlen.rows * arguments.length < (1 << 20);
  launcher.launch(*fill_unused_, {kernels::kFillBlocks, is_small ? kernels::kFillBlocks : 1},
                  &arguments);
}

void RecurrencePlan::issue(const void* operands, Launcher& launcher) const {
  kernels::ScanArguments arguments = *static_cast<const kernels::ScanArguments*>(operands);
  channelwise::check_indices(launcher, arguments.varlen);
  const std::int64_t partial_sums = cut(arguments);
  if (!sum_) {
    scan_and_fill(arguments, launcher);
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
  const bool is_constant = bucket_.coefficients == Coefficients::constant;
  const std::int64_t steps = is_constant ? partial_sums : arguments.length;
  // The sequences between offsets share their row's steps, but have partial sums of their own.
  const int batch_axes = arguments.axes - (bucket_.varlen && !is_constant ? 1 : 0);
  for (int axis = 0; axis <= batch_axes; ++axis) {
    if (axis == (bucket_.time_last() ? 0 : 1))
      terms.time_stride = add_axis(steps, sums.time_stride);
    if (axis < batch_axes) {
      terms.strides[axis] = add_axis(arguments.extents[axis], sums.strides[axis]);
    }
  }
  terms.data = launcher.scratch(size * size_of(accumulator_of(bucket_.dtype)));
  scan_and_fill(arguments, launcher);
  sum_->issue(launcher, terms.data, sums.data, {axes.data(), count});
}

}  // namespace structjit::ops::scan
