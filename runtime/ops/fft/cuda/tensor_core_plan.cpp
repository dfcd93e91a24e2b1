#include "runtime/ops/fft/cuda/tensor_core_plan.hpp"

#include <algorithm>
#include <cstdint>

#include "core/arithmetic.hpp"
#include "fft/cuda/tensor_core/arguments.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/common/tiling.hpp"

namespace structjit::ops::fft {
namespace {

using kernels::ConvolutionPass;
using kernels::TensorCoreShape;

/// Whether every signal is made of aligned runs of 16 bytes.
bool has_vectors(const kernels::Signals& signals, kernels::SignalCount count) {
  constexpr int kElements = 8;
  return signals.stride == 1 && signals.length % kElements == 0 &&
         reinterpret_cast<std::uintptr_t>(signals.data) % 16 == 0 &&
         (count.outer == 1 || signals.outer_stride % kElements == 0) &&
         (count.inner == 1 || signals.inner_stride % kElements == 0);
}

class TensorCorePlan final : public Plan {
 public:
  TensorCorePlan(const ConvolutionProblem& bucket, const Config& config)
      : shape_{static_cast<int>(bucket.points)}, workers_(config["workers"]) {
    KernelSource source = common::with_epilogue({}, bucket.epilogue);
    source.type("Data", bucket.dtype)
        .enumerator("kPass", "ConvolutionPass",
                    kPassNames.at(static_cast<std::size_t>(bucket.pass)))
        .number("kPoints", bucket.points)
        .number("kOccupancy", config["occupancy"]);
    if (shape_.cluster() > 1) source.cluster(shape_.cluster());
    KernelInstance kernel =
        source.instantiate("fft/cuda/tensor_core/convolution.hpp", "TensorCoreConvolution",
                           "fftconv_tensor_core", shape_.threads());
    kernel.dynamic_shared_bytes = shape_.shared_bytes();
    add(kernel);
  }

  void issue(const void* operands, Launcher& launcher) const override {
    constexpr std::int64_t kLongestShare = 1 << 30;
    const auto& call = *static_cast<const ConvolutionCall*>(operands);
    const std::int64_t signals = call.count.total();
    if (signals == 0) return;
    const std::int64_t workers =
        std::max(std::min(signals, workers_), ceil_div(signals, kLongestShare));
    const kernels::TensorCoreArguments arguments{
        static_cast<const kernels::ConvolutionArguments&>(call),
        static_cast<int>(signals / workers), static_cast<int>(signals % workers),
        has_vectors(call.input, call.count), has_vectors(call.output, call.count)};
    common::launch(launcher, 0, {workers * shape_.cluster()}, arguments, call.epilogue);
  }

 private:
  TensorCoreShape shape_;
  std::int64_t workers_;
};

}  // namespace

std::optional<Config> tensor_core_config(const ConvolutionProblem& bucket, const Target& target) {
  constexpr int kReservedBytes = 1024;
  // A thread needs all the registers that it can have.
  constexpr int kResidentThreads = 256;
  const Tier tier = tier_of(target);
  const int most_points =
      TensorCoreShape::kMostBlockPoints * (tier == Tier::wgmma ? TensorCoreShape::kMostCluster : 1);
  if (tier == Tier::portable || !is_16_bit(bucket.dtype) ||
      bucket.pass == ConvolutionPass::spectrum || bucket.pass == ConvolutionPass::correlation ||
      bucket.points < TensorCoreShape::kLeastPoints || bucket.points > most_points)
    return {};
  const TensorCoreShape shape{static_cast<int>(bucket.points)};
  const int occupancy =
      std::min(kResidentThreads / shape.threads(), (target.shared_memory_limit + kReservedBytes) /
                                                       (shape.shared_bytes() + kReservedBytes));
  if (occupancy == 0) return {};
  return Config{std::string(kTensorCoreKernel),
                {{"occupancy", occupancy},
                 {"workers", occupancy * resident_clusters(shape.cluster(), target)}}};
}

std::unique_ptr<const Plan> tensor_core_plan(const ConvolutionProblem& bucket,
                                             const Config& config) {
  return std::make_unique<TensorCorePlan>(bucket, config);
}

}  // namespace structjit::ops::fft
