#include "runtime/ops/butterfly/diag_mult.hpp"

#include <algorithm>

#include <structjit/butterfly.hpp>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/rows.hpp"
#include "runtime/ops/common/strided_sum.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::ops::butterfly {
namespace {

class DiagMultPlan final : public Plan {
 public:
  DiagMultPlan(const DiagMultProblem& bucket, const Target& target) : bucket_(bucket) {
    const bool gpu = target.kind == DeviceKind::cuda;
    add(KernelSource()
            .type("Data", bucket.dtype)
            .instantiate(gpu ? "butterfly/cuda/diag_mult.hpp" : "butterfly/cpu/diag_mult.hpp",
                         "DiagMult", "diag_mult", gpu ? kernels::kDiagMultThreads : 0));
    if (bucket.summed)
      sum_ = {add(strided_sum_kernel(bucket.dtype, target)), target.kind, bucket.dtype};
  }

  void issue(const void* operands, Launcher& launcher) const override {
    constexpr std::int64_t kBlocksPerTask = 32;
    for (kernels::DiagMultArguments product : *static_cast<const DiagMultCall*>(operands)) {
      const kernels::Rows output = product.output;
      if (output.data == nullptr) continue;
      const std::int64_t elements = product.rows * output.size;
      product.wide_output = bucket_.summed && output.row_stride == 0;
      if (product.wide_output) {
        product.output = dense_rows(
            launcher.scratch(elements * size_of(accumulator_of(bucket_.dtype))), 1, output.size);
      }
      launcher.launch(0, {ceil_div(elements, kernels::kDiagMultBlockElements), kBlocksPerTask},
                      &product);
      if (product.wide_output) {
        sum_.issue(launcher, product.output.data, output.data,
                   std::to_array<kernels::SumAxis>(
                       {{output.size, 1, output.stride}, {product.rows, output.size, 0}}));
      }
    }
  }

 private:
  DiagMultProblem bucket_;
  StridedSum sum_{};
};

std::vector<Config> candidates(const DiagMultProblem& /*bucket*/, const Target& /*target*/) {
  return {{"elements"}};
}

std::unique_ptr<const Plan> plan(const DiagMultProblem& bucket, const Config& /*config*/,
                                 const Target& target) {
  return std::make_unique<DiagMultPlan>(bucket, target);
}

double bytes_moved(const DiagMultProblem& problem) {
  return 3 * static_cast<double>(problem.elements) * size_of(problem.dtype);
}

std::shared_ptr<const void> set_up_trial(const DiagMultProblem& problem, Trial& trial) {
  const std::int64_t size =
      std::clamp<std::int64_t>(problem.elements, 1, max_trial_elements(trial.device()));
  const Trial::Input first = trial.input(problem.dtype, size, draw_data);
  const Trial::Input second = trial.input(problem.dtype, size, draw_data);
  Trial::Output& y = trial.output("y", problem.dtype, size);
  for (const std::int64_t k : spread(64, size)) {
    y.expected.emplace_back(k, first[(k + size / 3) % size] * second[(k + size - 1) % size]);
  }
  const auto row = [&](const void* data) { return dense_rows(const_cast<void*>(data), 1, size); };
  return std::make_shared<DiagMultCall>(DiagMultCall{
      {{1, row(first.data), row(second.data), row(y.data), size / 3, size - 1, false, false}}});
}

}  // namespace

constexpr OperationOf<DiagMultProblem, kDiagMultFields> kDiagMult{{
    .name = "diag_mult",
    .cuda = {candidates, plan},
    .cpu = {candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
}};

}  // namespace structjit::ops::butterfly

namespace structjit::detail {
namespace {

/// `result` is y or its gradient. Returns the size of the last axis.
std::int64_t check_factors(const Argument& subdiag, const Argument& v, const Argument& result) {
  check_dtype(subdiag, v);
  check_dtype(result, v);
  if (v.rank() == 0)
    fail(ErrorCode::invalid_argument, "v has shape [], but needs at least one axis");
  const Dims row{(*v.shape)[v.rank() - 1]};
  if (*subdiag.shape != row && *subdiag.shape != *v.shape) {
    fail(ErrorCode::invalid_argument, "subdiag has shape ", *subdiag.shape, ", but needs ", row,
         " or ", *v.shape, ", the shape of v");
  }
  check_shape(result, *v.shape, "the shape of v");
  return row[0];
}

std::int64_t wrap(std::int64_t shift, std::int64_t size) { return (shift % size + size) % size; }

}  // namespace

void diag_mult(const Stream& stream, DiagMultOptions shifts, const TensorView<const void>& subdiag,
               const TensorView<const void>& v, const TensorView<void>& y) {
  Argument first("subdiag", &subdiag);
  Argument second("v", &v);
  Argument output("y", &y);
  for (Argument* tensor : {&first, &second, &output}) check_view(*tensor, stream.device());
  const std::int64_t size = check_factors(first, second, output);
  check_disjoint(output, {&first, &second});
  if (!output.has_elements()) return;

  const ops::butterfly::DiagMultCall call{
      {{row_count(output), rows_of(first), rows_of(second), rows_of(output),
        wrap(shifts.shift_subdiag, size), wrap(shifts.shift_v, size), false, false}}};
  execute(stream, ops::butterfly::kDiagMult.erase({v.dtype(), false, element_count(v.shape())}),
          &call);
}

void diag_mult_backward(const Stream& stream, DiagMultOptions shifts,
                        const TensorView<const void>& grad_y, const TensorView<const void>& subdiag,
                        const TensorView<const void>& v, const TensorView<void>* grad_subdiag,
                        const TensorView<void>* grad_v) {
  Argument incoming("grad_y", &grad_y);
  Argument first("subdiag", &subdiag);
  Argument second("v", &v);
  Argument of_first("grad_subdiag", grad_subdiag);
  Argument of_second("grad_v", grad_v);
  for (Argument* tensor : {&incoming, &first, &second, &of_first, &of_second})
    check_view(*tensor, stream.device());
  const std::int64_t size = check_factors(first, second, incoming);
  check_dtype(of_first, second);
  check_dtype(of_second, second);
  check_shape(of_first, subdiag.shape(), "the shape of subdiag");
  check_shape(of_second, v.shape(), "the shape of v");
  check_disjoint(of_first, {&incoming, &first, &second, &of_second});
  check_disjoint(of_second, {&incoming, &first, &second});
  if (!of_first.has_elements() && !of_second.has_elements()) return;

  // A factor's gradient at j is the other factor, conjugated, times grad_y, both where y read j.
  const std::int64_t rows = row_count(second);
  const auto gradient = [&](const Argument& output, std::int64_t own_shift, const Argument& other,
                            std::int64_t other_shift) {
    if (!output.has_elements()) return kernels::DiagMultArguments{};
    const std::int64_t back = wrap(-wrap(own_shift, size), size);
    return kernels::DiagMultArguments{rows,
                                      rows_of(other),
                                      rows_of(incoming),
                                      rows_of(output),
                                      wrap(back + wrap(other_shift, size), size),
                                      back,
                                      true,
                                      false};
  };
  const ops::butterfly::DiagMultCall call{
      gradient(of_first, shifts.shift_subdiag, second, shifts.shift_v),
      gradient(of_second, shifts.shift_v, first, shifts.shift_subdiag)};
  // Not by the count of rows, or a batch of 1 would be another Problem, which a bundle may lack.
  const bool summed = of_first && of_first.rank() != second.rank();
  execute(stream, ops::butterfly::kDiagMult.erase({v.dtype(), summed, element_count(v.shape())}),
          &call);
}

}  // namespace structjit::detail
