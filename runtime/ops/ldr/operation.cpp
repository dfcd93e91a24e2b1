#include "runtime/ops/ldr/operation.hpp"

#include "ldr/arguments.hpp"
#include "runtime/core/text.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/fft/signals.hpp"

namespace structjit::ldr {
namespace {

using namespace kernels::ldr;

template <class Arguments>
class StepPlan final : public Plan {
 public:
  StepPlan(Kernel kernel, std::int64_t blocks_per_task) : blocks_per_task_(blocks_per_task) {
    add(std::move(kernel));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& step = *static_cast<const Arguments*>(operands);
    launcher.launch(0, {step.blocks(), blocks_per_task_}, &step);
  }

 private:
  std::int64_t blocks_per_task_;
};

std::vector<Config> candidates(const StepProblem& /*bucket*/, const Target& /*target*/) {
  return {{"team"}};
}

std::unique_ptr<const Plan> plan(const StepProblem& bucket, const Config& /*config*/,
                                 const Target& target) {
  const auto kernel = [&](std::string_view file, std::string_view body) {
    const bool complex = bucket.step == Step::multiply_spectra;
    return KernelSource()
        .type("Value", complex ? fourier::complex_of(bucket.dtype) : bucket.dtype)
        .instance("Step", concat("ldr::", body))
        .instantiate(concat("ldr/", file, ".hpp"), "ldr::OnTeam", concat("ldr_", file),
                     target.kind == DeviceKind::cuda ? kTeamThreads : 0);
  };
  switch (bucket.step) {
    case Step::matmul:
      return std::make_unique<StepPlan<MatmulArguments>>(kernel("matmul", "Matmul"), 2);
    case Step::walk: return std::make_unique<StepPlan<WalkArguments>>(kernel("walk", "Walk"), 2);
    case Step::powers:
      return std::make_unique<StepPlan<PowersArguments>>(kernel("powers", "Powers"), 1);
    case Step::permute:
      return std::make_unique<StepPlan<PermuteArguments>>(kernel("permute", "Permute"), 32);
    default:
      return std::make_unique<StepPlan<MultiplyArguments>>(kernel("multiply", "Multiply"), 128);
  }
}

/// A Problem has no extents, and there is no choice of kernel for them to guide.
double bytes_moved(const StepProblem& /*problem*/) { return 0; }

}  // namespace

constexpr OperationOf<StepProblem, kStepFields> kSteps{{
    .name = "ldr_steps",
    .cuda = {candidates, plan},
    .cpu = {candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
}};

}  // namespace structjit::ldr
