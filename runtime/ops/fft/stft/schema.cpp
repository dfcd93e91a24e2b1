#include "runtime/ops/fft/stft/schema.hpp"

#include <algorithm>
#include <numbers>

#include "core/text.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/trial_data.hpp"
#include "runtime/ops/fft/signals.hpp"

namespace structjit::ops::fft {
namespace {

using kernels::FrameStepArguments;
using kernels::StftOutput;
using std::int64_t;

/// A trial's frames overlap by three quarters, which is PyTorch's default.
int64_t usual_hop(int64_t size) { return std::max<int64_t>(size / 4, 1); }

double bytes_moved(const StftProblem& problem) {
  const int64_t reals = usual_hop(problem.size) +
                        (problem.size / 2 + 1) * (problem.output == StftOutput::complex ? 2 : 1);
  return static_cast<double>(problem.frames) * static_cast<double>(reals) * size_of(problem.dtype);
}

void check(const StftProblem& bucket) {
  if (!is_fused(bucket.dtype, bucket.size)) {
    fail(ErrorCode::invalid_argument, "stft has no kernel of its own for ", bucket.dtype,
         " frames of ", bucket.size);
  }
}

/// One signal of centred frames, with zeros around it.
kernels::StftArguments trial_call(int64_t size, int64_t frames, const void* window) {
  kernels::StftArguments call{};
  const auto places = static_cast<int>(size);
  const int64_t hop = usual_hop(size);
  call.framing = {(frames - 1) * hop + 1,     frames, hop, places, places / 2,
                  kernels::PadMode::constant, window, 0,   places};
  call.signals = 1;
  call.scale = call.edge_scale = 1;
  return call;
}

Exact windowed(const kernels::Framing& framing, const Trial::Input& x, const Trial::Input& window,
               int64_t frame, int64_t place) {
  const int64_t t = frame * framing.hop + place - framing.size / 2;
  return t < 0 || t >= framing.length ? 0 : x[t] * window[place];
}

std::shared_ptr<const void> set_up_trial(const StftProblem& problem, Trial& trial) {
  const int64_t size = problem.size;
  const int64_t bins = size / 2 + 1;
  const int64_t frames =
      std::clamp<int64_t>(problem.frames, 1, max_trial_elements(trial.device()) / (2 * bins));
  const bool is_complex = problem.output == StftOutput::complex;
  const Trial::Input window = trial.input(problem.dtype, size, draw_data);
  kernels::StftArguments call = trial_call(size, frames, window.data);
  const Trial::Input x = trial.input(problem.dtype, call.framing.length, draw_data);
  Trial::Output& y =
      trial.output("y", is_complex ? complex_of(problem.dtype) : problem.dtype, frames * bins);
  for (const int64_t frame : spread(4, frames)) {
    for (const int64_t k : spread(16, bins)) {
      Exact sum = 0;
      for (int64_t place = 0; place < size; ++place) {
        const double turns = static_cast<double>(k * place % size) / static_cast<double>(size);
        sum += windowed(call.framing, x, window, frame, place) *
               std::polar(1.0, -2 * std::numbers::pi * turns);
      }
      const double real = problem.output == StftOutput::power ? std::norm(sum) : std::abs(sum);
      y.expected.emplace_back(frame * bins + k, is_complex ? sum : real);
    }
  }
  call.samples = dense_signals(x.data, {1, 1}, call.framing.length);
  call.spectra = dense_signals(y.data, {1, frames}, bins);
  return std::make_shared<kernels::StftArguments>(call);
}

/// The steps are small, so one kernel holds them all.
class StepPlan final : public Plan {
 public:
  StepPlan(DType real, bool gpu) : gpu_(gpu) {
    add(KernelSource()
            .type("Real", real)
            .instantiate("fft/stft/steps.hpp", "FrameSteps", "stft_steps", gpu ? kPositions : 0));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    constexpr int64_t kBlocksPerTask = 32;
    const auto& step = *static_cast<const FrameStepArguments*>(operands);
    const int64_t blocks = gpu_ ? ceil_div(step.lines() * step.positions(), kPositions)
                                : step.lines() * ceil_div(step.positions(), kPositions);
    launcher.launch(0, {blocks, kBlocksPerTask}, &step);
  }

 private:
  static constexpr int kPositions = FrameStepArguments::kBlockPositions;

  bool gpu_;
};

std::vector<Config> candidates(const FrameStepProblem& /*bucket*/, const Target& /*target*/) {
  return {{"steps"}};
}

std::unique_ptr<const Plan> plan(const FrameStepProblem& bucket, const Config& /*config*/,
                                 const Target& target) {
  return std::make_unique<StepPlan>(bucket.dtype, target.kind == DeviceKind::cuda);
}

double bytes_moved(const FrameStepProblem& problem) {
  return 2.0 * FrameStepArguments::kBlockPositions * size_of(problem.dtype);
}

std::shared_ptr<const void> set_up_trial(const FrameStepProblem& problem, Trial& trial) {
  constexpr int64_t kSize = 32;
  constexpr int64_t kFrames = 9;
  const Trial::Input window = trial.input(problem.dtype, kSize, draw_data);
  kernels::StftArguments call = trial_call(kSize, kFrames, window.data);
  const Trial::Input x = trial.input(problem.dtype, call.framing.length, draw_data);
  Trial::Output& rows = trial.output("rows", problem.dtype, kFrames * kSize);
  for (int64_t i = 0; i < kFrames * kSize; ++i)
    rows.expected.emplace_back(i, windowed(call.framing, x, window, i / kSize, i % kSize));
  call.samples = dense_signals(x.data, {1, 1}, call.framing.length);
  return std::make_shared<FrameStepArguments>(FrameStepArguments{
      call, kernels::FrameStep::cut, StftOutput::complex, rows.data, 1, 1, nullptr});
}

}  // namespace

bool is_fused(DType real, int64_t size) {
  if (size % 2 != 0 || size > kLongestFusedFrame / (real == DType::f32 ? 1 : 2)) return false;
  for (const int prime : {2, 3, 5, 7, 11, 13}) {
    while (size % prime == 0) size /= prime;
  }
  return size == 1;
}

constexpr OperationOf<StftProblem, kStftFields> kStft{{
    .name = "stft",
    .cuda = {cuda_candidates, cuda_plan},
    .cpu = {cpu_candidates, cpu_plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .check = check,
}};

constexpr OperationOf<FrameStepProblem, kFrameStepFields> kFrameSteps{{
    .name = "stft_steps",
    .cuda = {candidates, plan},
    .cpu = {candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
}};

}  // namespace structjit::ops::fft
