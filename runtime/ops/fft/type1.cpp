#include "runtime/ops/fft/type1.hpp"

#include <algorithm>

#include "fft/type1_arguments.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/trial_data.hpp"
#include "runtime/ops/fft/signals.hpp"

namespace structjit::ops::fft {
namespace {

using kernels::SignalCount;
using kernels::Signals;
using kernels::Type1Arguments;
using std::int64_t;

constexpr int kElements = Type1Arguments::kBlockElements;

class StepPlan final : public Plan {
 public:
  StepPlan(DType real, bool gpu) : gpu_(gpu) {
    add(KernelSource()
            .type("Real", real)
            .instantiate("fft/type1.hpp", "Type1Steps", "type1_steps", gpu ? kElements : 0));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    constexpr int64_t kBlocksPerTask = 64;
    const auto& step = *static_cast<const Type1Arguments*>(operands);
    const int64_t blocks = gpu_ ? ceil_div(step.lines() * step.line_length(), kElements)
                                : step.lines() * ceil_div(step.line_length(), kElements);
    launcher.launch(0, {blocks, kBlocksPerTask}, &step);
  }

 private:
  bool gpu_;
};

std::vector<Config> candidates(const StepProblem& /*bucket*/, const Target& /*target*/) {
  return {{"steps"}};
}

std::unique_ptr<const Plan> plan(const StepProblem& bucket, const Config& /*config*/,
                                 const Target& target) {
  return std::make_unique<StepPlan>(bucket.dtype, target.kind == DeviceKind::cuda);
}

double bytes_moved(const StepProblem& problem) { return 3.0 * kElements * size_of(problem.dtype); }

/// An even extension.
std::shared_ptr<const void> set_up_trial_of_steps(const StepProblem& problem, Trial& trial) {
  const int64_t period = type1_period(false, kElements);
  const Trial::Input x = trial.input(problem.dtype, kElements, draw_data);
  Trial::Output& extension = trial.output("extension", problem.dtype, period);
  for (int64_t t = 0; t < period; ++t)
    extension.expected.emplace_back(t, x[std::min(t, period - t)]);
  return std::make_shared<Type1Arguments>(
      Type1Arguments{{1, 1},
                     kElements,
                     dense_signals(x.data, {1, 1}, kElements),
                     dense_signals(extension.data, {1, 1}, period),
                     false,
                     false,
                     false,
                     1});
}

Signals from_signal(Signals all, int64_t outer, int64_t inner, DType dtype) {
  all.data = static_cast<char*>(all.data) +
             (outer * all.outer_stride + inner * all.inner_stride) * size_of(dtype);
  return all;
}

/// It lies as the caller's signals do, so that both steps move adjacent elements.
Signals scratch_like(Launcher& launcher, const Type1Arguments& step, int64_t length, DType dtype) {
  Signals signals = dense_signals(launcher.scratch(step.count.total() * length * size_of(dtype)),
                                  step.count, length);
  if (step.interleaved) {
    signals.inner_stride = 1;
    signals.stride = step.count.inner;
  }
  return signals;
}

void transform_group(Launcher& launcher, DType real, Type1Arguments step,
                     const kernels::TransformArguments& call, const Signals& output) {
  const Launcher::Scope scope(launcher);
  step.between = scratch_like(launcher, step, step.period(), real);
  const kernels::TransformArguments rfft{
      step.count,   step.period(),
      step.between, scratch_like(launcher, step, step.period() / 2 + 1, complex_of(real)),
      call.scale,   call.edge_scale};
  launcher.run(kType1Steps.erase({real}), &step);
  run_transform(launcher, real, kernels::TransformKind::rfft, rfft);
  step.picks = true;
  step.signals = output;
  step.between = rfft.output;
  launcher.run(kType1Steps.erase({real}), &step);
}

}  // namespace

void transform_type1(Launcher& launcher, DType real, bool is_sine,
                     const kernels::TransformArguments& call) {
  constexpr int64_t kLeastInterleaved = 16;
  const bool interleaved = problem_of(real, kernels::TransformKind::rfft, call).interleaved;
  // A group's extensions and spectra stay in the cache between the steps.
  const int64_t points = launcher.device().kind == DeviceKind::cpu ? 1 << 18 : 1 << 22;
  const int64_t most =
      std::max(points / type1_period(is_sine, call.n), interleaved ? kLeastInterleaved : 1);
  const int64_t outers = std::max<int64_t>(most / call.count.inner, 1);
  for (int64_t outer = 0; outer < call.count.outer; outer += outers) {
    for (int64_t inner = 0; inner < call.count.inner; inner += most) {
      const SignalCount count{std::min<int64_t>(outers, call.count.outer - outer),
                              std::min<int64_t>(most, call.count.inner - inner)};
      const Type1Arguments step{count,
                                call.n,
                                from_signal(call.input, outer, inner, real),
                                {},
                                false,
                                is_sine,
                                interleaved,
                                1 / call.edge_scale};
      transform_group(launcher, real, step, call, from_signal(call.output, outer, inner, real));
    }
  }
}

constexpr OperationOf<StepProblem, kStepFields> kType1Steps{{
    .name = "type1_steps",
    .cuda = {candidates, plan},
    .cpu = {candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial_of_steps,
}};

}  // namespace structjit::ops::fft
