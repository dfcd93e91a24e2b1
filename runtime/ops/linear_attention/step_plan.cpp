// The step's policy and Plan for both back ends: one launch, and no scratch.

#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/linear_attention/schema.hpp"

namespace structjit::ops::linear_attention::step {
namespace {

/// About 20 microseconds of work.
constexpr std::int64_t kElementsPerTask = 1 << 16;

class StepPlan final : public Plan {
 public:
  StepPlan(const StepProblem& bucket, const Target& target) {
    const bool gpu = target.kind == DeviceKind::cuda;
    block_columns_ =
        gpu ? kernels::linear_attention::kStepColumnBytes / size_of(bucket.state_dtype())
            : kernels::linear_attention::kMostWidth;
    add(KernelSource()
            .type("Data", bucket.dtype())
            .type("State", bucket.state_dtype())
            .number("kKeys", bucket.key_dim)
            .flag("kKeysLast", bucket.keys_last)
            .flag("kUnaligned", bucket.unaligned)
            .instantiate(gpu ? "linear_attention/cuda/step.hpp" : "linear_attention/cpu/step.hpp",
                         gpu ? "linear_attention::Step" : "linear_attention::cpu::Step",
                         "linear_attention_step",
                         gpu ? kernels::linear_attention::kStepThreads : 0));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& arguments = *static_cast<const StepArguments*>(operands);
    channelwise::check_indices(launcher, arguments.sequences);
    const std::int64_t states = arguments.sequences.count * arguments.heads;
    launcher.launch(
        0,
        {states * ceil_div(arguments.value_width, block_columns_),
         ceil_div(kElementsPerTask, std::int64_t{arguments.key_width} * arguments.value_width)},
        &arguments);
  }

 private:
  std::int64_t block_columns_;
};

}  // namespace

std::vector<Config> candidates(const StepProblem& /*bucket*/, const Target& /*target*/) {
  return {{"one_pass"}};
}

std::unique_ptr<const Plan> plan(const StepProblem& bucket, const Config& /*config*/,
                                 const Target& target) {
  return std::make_unique<StepPlan>(bucket, target);
}

}  // namespace structjit::ops::linear_attention::step
