#include "runtime/ops/butterfly/bit_reverse.hpp"

#include <algorithm>

#include <structjit/butterfly.hpp>

#include "runtime/core/arithmetic.hpp"
#include "runtime/core/text.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/rows.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::butterfly {
namespace {

kernels::BitReverseArguments arguments_for(std::int64_t rows, const kernels::Rows& input,
                                           const kernels::Rows& output) {
  const int bits = kernels::log2_of(input.size);
  const int group_bits = std::min(bits, kernels::log2_of(kernels::kBitReverseGroup));
  return {rows << (bits - group_bits), input, output, bits, group_bits};
}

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

}  // namespace

std::vector<Config> BitReverse::candidates(const Problem& /*bucket*/,
                                           const Target& /*target*/) const {
  return {{"groups"}};
}

std::unique_ptr<const Plan> BitReverse::plan(const Problem& bucket, const Config& /*config*/,
                                             const Target& target) const {
  return std::make_unique<BitReversePlan>(restore(bucket).dtype, target);
}

double BitReverse::bytes_moved(const Problem& problem) const {
  const BitReverseProblem own = restore(problem);
  return 2 * static_cast<double>(own.elements) * size_of(own.dtype);
}

std::shared_ptr<const void> BitReverse::set_up(const Problem& problem, Trial& trial) const {
  const BitReverseProblem own = restore(problem);
  const std::int64_t elements = ceil_power_of_two(
      std::clamp<std::int64_t>(own.elements, 1, max_trial_elements(trial.device())));
  const std::int64_t size = std::min<std::int64_t>(elements, 1024);
  const Trial::Input x = trial.input(own.dtype, elements, draw_data);
  Trial::Output& y = trial.output("y", own.dtype, elements);
  for (const std::int64_t k : spread(64, elements)) {
    std::int64_t source = k / size;
    for (std::int64_t bit = 1; bit < size; bit *= 2) source = 2 * source + k / bit % 2;
    y.expected.emplace_back(k, x[source]);
  }
  const auto rows = [&](const void* data) { return dense_rows(const_cast<void*>(data), 1, size); };
  return std::make_shared<kernels::BitReverseArguments>(
      arguments_for(elements / size, rows(x.data), rows(y.data)));
}

}  // namespace structjit::butterfly

void structjit::detail::bit_reverse(const Stream& stream, const TensorView<const void>& x,
                                    const TensorView<void>& y) {
  Argument input("x", &x);
  Argument output("y", &y);
  for (Argument* tensor : {&input, &output}) check_view(*tensor, stream.device());
  check_dtype(output, input);
  const std::int64_t size = x.rank() > 0 ? x.shape()[x.rank() - 1] : 0;
  if (size > butterfly::kLargestSize || size != ceil_power_of_two(size)) {
    fail(ErrorCode::invalid_argument, "x has shape ", x.shape(),
         ", but its last axis must be a power of two up to ", butterfly::kLargestSize);
  }
  check_shape(output, x.shape(), "the shape of x");
  check_disjoint(output, {&input});
  if (!output.has_elements()) return;
  const auto arguments =
      butterfly::arguments_for(row_count(output), rows_of(input), rows_of(output));
  execute(stream, butterfly::kBitReverse.erase({x.dtype(), element_count(x.shape())}), &arguments);
}
