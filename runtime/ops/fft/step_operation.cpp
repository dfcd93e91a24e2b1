#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/fft/schema.hpp"

namespace structjit::ops::fft {
namespace {

/// The steps are small, so one kernel holds them all.
class StepPlan final : public Plan {
 public:
  StepPlan(DType real, std::string_view header, int threads) {
    add(KernelSource().type("Real", real).instantiate(header, "Steps", "fft_steps", threads));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    constexpr std::int64_t kBlocksPerTask = 4;
    const auto& step = *static_cast<const kernels::StepArguments*>(operands);
    launcher.launch(0, {step.blocks(), kBlocksPerTask}, &step);
  }
};

std::vector<Config> candidates(const StepProblem& /*bucket*/, const Target& /*target*/) {
  return {{"steps"}};
}

std::unique_ptr<const Plan> plan(const StepProblem& bucket, const Config& /*config*/,
                                 const Target& target) {
  const bool gpu = target.kind == DeviceKind::cuda;
  return std::make_unique<StepPlan>(bucket.dtype, gpu ? "fft/steps/cuda.hpp" : "fft/steps/cpu.hpp",
                                    gpu ? kernels::StepArguments::kThreads : 0);
}

double bytes_moved(const StepProblem& problem) {
  return 2.0 * kernels::StepArguments::kThreads * size_of(problem.dtype);
}

}  // namespace

constexpr OperationOf<StepProblem, kStepFields> kSteps{{
    .name = "fft_steps",
    .cuda = {candidates, plan},
    .cpu = {candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
}};

}  // namespace structjit::ops::fft
