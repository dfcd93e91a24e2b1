#include "runtime/ops/butterfly/bit_reverse.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "runtime/engine/call.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/rows.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::ops::butterfly {
namespace {

using namespace parameters;

class BitReversePlan final : public Plan {
 public:
  BitReversePlan(DType dtype, const Target& target) {
    const bool gpu = target.kind == DeviceKind::cuda;
    add(KernelSource()
            .type("Data", dtype)
            .instantiate(gpu ? "butterfly/cuda/bit_reverse.hpp" : "butterfly/cpu/bit_reverse.hpp",
                         "BitReverse", "bit_reverse", gpu ? kernels::kBitReverseBlockGroups : 0));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    constexpr std::int64_t kBlocksPerTask = 32;
    const std::int64_t groups = static_cast<const kernels::BitReverseArguments*>(operands)->groups;
    launcher.launch(0, {ceil_div(groups, kernels::kBitReverseBlockGroups), kBlocksPerTask},
                    operands);
  }
};

std::vector<Config> candidates(const BitReverseProblem& /*bucket*/, const Target& /*target*/) {
  return {{"groups"}};
}

std::unique_ptr<const Plan> plan(const BitReverseProblem& bucket, const Config& /*config*/,
                                 const Target& target) {
  return std::make_unique<BitReversePlan>(bucket.dtype, target);
}

double bytes_moved(const BitReverseProblem& problem) {
  return 2 * static_cast<double>(problem.elements) * size_of(problem.dtype);
}

std::shared_ptr<const void> set_up_trial(const BitReverseProblem& problem, Trial& trial) {
  const std::int64_t elements = ceil_power_of_two(
      std::clamp<std::int64_t>(problem.elements, 1, max_trial_elements(trial.device())));
  const std::int64_t size = std::min<std::int64_t>(elements, 1024);
  const Trial::Input x = trial.input(problem.dtype, elements, draw_data);
  Trial::Output& y = trial.output("y", problem.dtype, elements);
  for (const std::int64_t k : spread(64, elements)) {
    std::int64_t source = k / size;
    for (std::int64_t bit = 1; bit < size; bit *= 2) source = 2 * source + k / bit % 2;
    y.expected.emplace_back(k, x[source]);
  }
  const auto rows = [&](const void* data) { return dense_rows(const_cast<void*>(data), 1, size); };
  return std::make_shared<kernels::BitReverseArguments>(
      bit_reverse_arguments(elements / size, rows(x.data), rows(y.data)));
}

constexpr std::array kParameters{input("x").required_gradient().not_saved(),
                                 output("y").shaped_like("x").gradient()};

/// It is its own adjoint.
void run(const Call& call) {
  const Args<kParameters> args(call);
  const Argument& from = args.is_backward() ? args["grad_y"] : args["x"];
  const Argument& to = args.is_backward() ? args["grad_x"] : args["y"];
  check_power_of_two(from);
  if (!call.writes()) return;
  const auto arguments = bit_reverse_arguments(row_count(to), rows_of(from), rows_of(to));
  execute(call.stream(), kBitReverse.erase({call.dtype(), element_count(*to.shape)}), &arguments);
}

}  // namespace

constexpr Schema kBitReverseSchema{"bit_reverse", kAllNumbers, kParameters, run};

kernels::BitReverseArguments bit_reverse_arguments(std::int64_t rows, const kernels::Rows& input,
                                                   const kernels::Rows& output) {
  const int bits = kernels::log2_of(input.size);
  const int group_bits = std::min(bits, kernels::log2_of(kernels::kBitReverseGroup));
  return {rows << (bits - group_bits), input, output, bits, group_bits};
}

constexpr OperationOf<BitReverseProblem, kBitReverseFields> kBitReverse{{
    .name = "bit_reverse",
    .cuda = {candidates, plan},
    .cpu = {candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
}};

}  // namespace structjit::ops::butterfly
