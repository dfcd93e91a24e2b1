#include "runtime/ops/fft/schema.hpp"

#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/fft/cuda/factored_passes.hpp"
#include "runtime/ops/fft/signals.hpp"

namespace structjit::ops::fft {
namespace {

double bytes_moved(const TransformProblem& problem) {
  const double parts = problem.kind <= kernels::TransformKind::ifft ? 4.0 : 2.0;
  const double longest = static_cast<double>(problem.points) / (problem.padded ? 2 : 1);
  return parts * static_cast<double>(problem.signals) *
         (problem.n != 0 ? static_cast<double>(problem.n) : longest) * size_of(problem.dtype);
}

double bytes_moved(const ConvolutionProblem& problem) {
  const double for_channel = 2 * static_cast<double>(problem.batch) * size_of(problem.dtype) +
                             size_of(complex_of(problem.dtype));
  return for_channel * static_cast<double>(problem.channels) * static_cast<double>(problem.points);
}

double bytes_moved(const WelchProblem& problem) {
  return static_cast<double>(problem.signals) * static_cast<double>(problem.segments + 1) *
         static_cast<double>(problem.points) / 2 * size_of(problem.dtype);
}

std::optional<Generic> generic(const TransformProblem& problem) {
  // The first two kinds only shorten a program's first calls, and leave most places to the third.
  constexpr std::size_t kEarlyPlaces = 3;
  constexpr std::size_t kPlaces = 8;
  if (!problem.chirp && problem.radices == 0 && problem.n == 0) return {};
  return Generic{kTransform.erase(generic_of(problem)), problem.n == 0 ? kEarlyPlaces : kPlaces};
}

void check(const TransformProblem& bucket) {
  const int ways = (bucket.chirp ? 1 : 0) + (bucket.radices != 0 ? 1 : 0) + (bucket.n != 0 ? 1 : 0);
  if (ways > 1) fail(ErrorCode::invalid_argument, "an fft takes only one of chirp, radices and n");
  if (ways > 0 && !bucket.padded) {
    fail(ErrorCode::invalid_argument,
         "chirp, radices and n are for an fft whose length is no power of two, which has "
         "\"padded\": "
         "true, and as points a power of two; record a call to learn its fields");
  }
  if (bucket.n != 0 &&
      (bucket.points != ceil_power_of_two(2 * bucket.n) || !can_fix(bucket, bucket.n))) {
    fail(ErrorCode::invalid_argument, "an fft of ", bucket.points,
         " points cannot have n = ", bucket.n,
         " compiled in: points must be 2n rounded up, and n must fit on chip and have "
         "no prime factor above 13");
  }
}

void check(const ConvolutionProblem& bucket) {
  using enum kernels::ConvolutionPass;
  if (bucket.epilogue != nullptr && bucket.pass != plain && bucket.pass != gelu)
    fail(ErrorCode::invalid_argument, "only the passes plain and gelu take an epilogue");
}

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

TransformProblem problem_of(DType real, kernels::TransformKind kind,
                            const kernels::TransformArguments& call) {
  const std::int64_t n = call.n;
  const bool padded = n == 1 || n != ceil_power_of_two(n);
  const bool interleaved = call.count.inner > 1 && call.input.inner_stride != 0 &&
                           std::abs(call.input.inner_stride) < std::abs(call.input.stride);
  return {
      real, kind, padded, ceil_power_of_two(padded ? 2 * n : n), interleaved, call.count.total()};
}

TransformProblem specialized(TransformProblem problem, const kernels::TransformArguments& call,
                             Device device) {
  // A smaller call takes about as long as its launch, whatever the kernel.
  constexpr std::int64_t kLeastSamplesWorthFixing = 1 << 20;
  if (!problem.padded || device.kind != DeviceKind::cuda) return problem;
  const int radices = has_aligned_points(problem, call) ? radix_set_of(problem, call.n) : 0;
  if (radices == 0) {
    problem.chirp = true;
  } else if (problem.signals >= kLeastSamplesWorthFixing / call.n && can_fix(problem, call.n)) {
    problem.n = call.n;
  } else {
    problem.radices = radices;
  }
  return problem;
}

void run_transform(Launcher& launcher, DType real, kernels::TransformKind kind,
                   const kernels::TransformArguments& call) {
  launcher.run(kTransform.erase(specialized(problem_of(real, kind, call), call, launcher.device())),
               &call);
}

constexpr OperationOf<TransformProblem, kTransformFields> kTransform{{
    .name = "fft",
    .cuda = {cuda_candidates, cuda_plan},
    .cpu = {cpu_candidates, cpu_plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .generic = generic,
    .check = check,
}};

constexpr OperationOf<ConvolutionProblem, kConvolutionFields> kConvolution{{
    .name = "fftconv",
    .cuda = {cuda_candidates, cuda_plan},
    .cpu = {cpu_candidates, cpu_plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .check = check,
}};

constexpr OperationOf<WelchProblem, kWelchFields> kWelch{{
    .name = "welch",
    .cuda = {cuda_candidates, cuda_plan},
    .cpu = {cpu_candidates, cpu_plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
}};

constexpr OperationOf<StepProblem, kStepFields> kSteps{{
    .name = "fft_steps",
    .cuda = {candidates, plan},
    .cpu = {candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
}};

}  // namespace structjit::ops::fft
