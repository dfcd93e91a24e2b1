#include "runtime/ops/butterfly/diag_mult.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "runtime/engine/call.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/rows.hpp"
#include "runtime/ops/common/strided_sum.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::ops::butterfly {
namespace {

using namespace parameters;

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

constexpr std::array kParameters{
    input("subdiag").gradient(), input("v").gradient(), output("y").shaped_like("v").gradient(),
    integer("shift_subdiag").by_default(0), integer("shift_v").by_default(0)};

void run(const Call& call) {
  const Args<kParameters> args(call);
  const Argument& subdiag = args["subdiag"];
  const Argument& v = args["v"];
  if (v.rank() == 0)
    fail(ErrorCode::invalid_argument, "v has shape [], but needs at least one axis");
  const std::int64_t size = v.extent(-1);
  if (*subdiag.shape != Dims{size} && *subdiag.shape != *v.shape) {
    fail(ErrorCode::invalid_argument, "subdiag has shape ", *subdiag.shape, ", but needs ",
         Dims{size}, " or ", *v.shape, ", the shape of v");
  }
  if (!call.writes()) return;

  const auto wrap = [&](std::int64_t shift) { return (shift % size + size) % size; };
  const std::int64_t subdiag_shift = wrap(args.get<std::int64_t>("shift_subdiag"));
  const std::int64_t v_shift = wrap(args.get<std::int64_t>("shift_v"));
  const auto product = [&](const Argument& out, const Argument& first, std::int64_t first_shift,
                           const Argument& second, std::int64_t second_shift) {
    if (!out.has_elements()) return kernels::DiagMultArguments{};
    return kernels::DiagMultArguments{
        row_count(v),      rows_of(first),     rows_of(second),    rows_of(out),
        wrap(first_shift), wrap(second_shift), args.is_backward(), false};
  };
  // A factor's gradient at j is the other factor, conjugated, times grad_y, both where y read j.
  const Argument& of_subdiag = args["grad_subdiag"];
  const DiagMultCall products =
      !args.is_backward() ? DiagMultCall{product(args["y"], subdiag, subdiag_shift, v, v_shift)}
                          : DiagMultCall{product(of_subdiag, v, v_shift - subdiag_shift,
                                                 args["grad_y"], -subdiag_shift),
                                         product(args["grad_v"], subdiag, subdiag_shift - v_shift,
                                                 args["grad_y"], -v_shift)};
  // Not by the count of rows, or a batch of 1 would be another Problem, which a bundle may lack.
  const bool summed = of_subdiag && of_subdiag.rank() != v.rank();
  execute(call.stream(), kDiagMult.erase({v.dtype, summed, element_count(*v.shape)}), &products);
}

}  // namespace

constexpr Schema kDiagMultSchema{"diag_mult", kAllNumbers, kParameters, run};

constexpr OperationOf<DiagMultProblem, kDiagMultFields> kDiagMult{{
    .name = "diag_mult",
    .cuda = {candidates, plan},
    .cpu = {candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
}};

}  // namespace structjit::ops::butterfly
