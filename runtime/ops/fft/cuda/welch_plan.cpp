#include <algorithm>
#include <array>

#include "core/arithmetic.hpp"
#include "runtime/ops/common/strided_sum.hpp"
#include "runtime/ops/fft/cuda/passes.hpp"
#include "runtime/ops/fft/schema.hpp"

namespace structjit::ops::fft {
namespace {

class WelchPlan final : public Plan {
 public:
  WelchPlan(const WelchProblem& bucket, const Config& config, const Target& target)
      : lines_(config["lines"]),
        resident_workers_(std::int64_t{target.multiprocessors} * config["occupancy"] * lines_),
        kernel_(add(shape_of(bucket, config)
                        .instantiate(KernelSource()
                                         .type("Real", bucket.dtype)
                                         .number("kOccupancy", config["occupancy"]),
                                     "fft/cuda/welch.hpp", "Welch", "welch"))),
        sum_{add(strided_sum_kernel(bucket.dtype, target)), DeviceKind::cuda, bucket.dtype} {}

  void issue(const void* operands, Launcher& launcher) const override {
    // No worker adds more terms in a row than this, which bounds the rounding error.
    constexpr std::int64_t kMostPairs = 256;
    const auto& call = *static_cast<const kernels::WelchArguments*>(operands);
    const std::int64_t signals = call.count.total();
    if (signals == 0) return;
    const std::int64_t pairs = std::max<std::int64_t>(ceil_div(call.segments, 2), 1);
    const std::int64_t each = std::min(
        ceil_div(pairs, std::max<std::int64_t>(resident_workers_ / signals, 1)), kMostPairs);
    kernels::WelchWork work{call, ceil_div(pairs, each), 0, static_cast<int>(each)};
    const kernels::Signals& output = call.output;
    const std::int64_t bins = output.length;
    if (work.parts > 1) {
      work.part_stride = signals * bins;
      work.call.output = {launcher.scratch(work.parts * work.part_stride * size_of(sum_.result)),
                          call.count.inner * bins, bins, 1, output.length};
    }
    launcher.launch(kernel_, {ceil_div(signals * work.parts, lines_)}, &work);
    if (work.parts == 1) return;
    const std::array<kernels::SumAxis, 4> axes{
        {{bins, 1, output.stride},
         {call.count.inner, bins, output.inner_stride},
         {call.count.outer, call.count.inner * bins, output.outer_stride},
         {work.parts, work.part_stride, 0}}};
    sum_.issue(launcher, work.call.output.data, output.data, axes);
  }

 private:
  static LineShape shape_of(const WelchProblem& bucket, const Config& config) {
    return {.real = bucket.dtype,
            .length = static_cast<int>(bucket.points),
            .radix = config["radix"],
            .lines = config["lines"],
            .dense = config.parameters.contains("dense") && config["dense"] != 0};
  }

  int lines_;
  std::int64_t resident_workers_;
  std::size_t kernel_;
  StridedSum sum_;
};

}  // namespace

std::unique_ptr<const Plan> cuda_plan(const WelchProblem& bucket, const Config& config,
                                      const Target& target) {
  return std::make_unique<WelchPlan>(bucket, config, target);
}

}  // namespace structjit::ops::fft
