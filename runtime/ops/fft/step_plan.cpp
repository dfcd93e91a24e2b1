#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/fft/operation.hpp"

namespace structjit::fourier {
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

}  // namespace

std::vector<Config> cpu_candidates(const StepProblem& /*bucket*/, const Target& /*target*/) {
  return {{"steps"}};
}

std::vector<Config> cuda_candidates(const StepProblem& /*bucket*/, const Target& /*target*/) {
  return {{"steps"}};
}

PlanPointer cpu_plan(const StepProblem& bucket, const Config& /*config*/,
                     const Target& /*target*/) {
  return std::make_unique<StepPlan>(bucket.dtype, "fft/steps/cpu.hpp", 0);
}

PlanPointer cuda_plan(const StepProblem& bucket, const Config& /*config*/,
                      const Target& /*target*/) {
  return std::make_unique<StepPlan>(bucket.dtype, "fft/steps/cuda.hpp",
                                    kernels::StepArguments::kThreads);
}

}  // namespace structjit::fourier
