#include "runtime/ops/fft/cuda/tensor_core_plan.hpp"

#include <algorithm>
#include <cstdint>

#include "core/arithmetic.hpp"
#include "fft/cuda/tensor_core/arguments.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/common/tiling.hpp"
#include "runtime/ops/fft/cuda/passes.hpp"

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

/// With 1 KB that the hardware reserves for each block.
int resident_blocks(int threads, int resident_threads, int shared_bytes, const Target& target) {
  return std::min(resident_threads / threads,
                  (target.shared_memory_limit + 1024) / (shared_bytes + 1024));
}

/// The float32 kernel, which has a line and then a signal's sums in shared memory.
struct RepairShape {
  LineShape line;
  int dynamic_bytes;
  int occupancy;

  RepairShape(TensorCoreShape shape, const Target& target)
      : line{DType::f32, shape.block_points(), 16, 1},
        dynamic_bytes(line.shared_bytes() + 4 * shape.points),
        occupancy(resident_blocks(line.threads(), 512, dynamic_bytes + 1024, target)) {}
};

std::unique_ptr<const Plan> float_plan(const ConvolutionProblem& bucket, const Target& target) {
  std::vector<Config> configs = cuda_candidates(bucket, target);
  std::erase_if(configs, [](const Config& config) { return config.kernel == kTensorCoreKernel; });
  return cuda_plan(bucket, configs.front(), target);
}

class TensorCorePlan final : public Plan {
 public:
  TensorCorePlan(const ConvolutionProblem& bucket, const Config& config, const Target& target)
      : shape_{static_cast<int>(bucket.points)},
        workers_(config["workers"]),
        in_place_(float_plan(bucket, target)) {
    // They come first, so that they keep their positions.
    for (const KernelInstance& kernel : in_place_->kernels()) add(kernel);
    KernelSource source = common::with_epilogue({}, bucket.epilogue);
    source.type("Data", bucket.dtype)
        .enumerator("kPass", "ConvolutionPass",
                    kPassNames.at(static_cast<std::size_t>(bucket.pass)))
        .number("kPoints", bucket.points);
    add_products(source, config["occupancy"]);
    const RepairShape repair(shape_, target);
    add_repair(source, repair);
    repair_blocks_ = std::int64_t{repair.occupancy} * target.multiprocessors;
  }

  void issue(const void* operands, Launcher& launcher) const override {
    constexpr std::int64_t kLongestShare = 1 << 30;
    const auto& call = *static_cast<const ConvolutionCall*>(operands);
    const std::int64_t signals = call.count.total();
    if (signals == 0) return;
    // A repair would need the input again.
    if (call.input.data == call.output.data) {
      in_place_->issue(operands, launcher);
      return;
    }
    const std::int64_t workers =
        std::max(std::min(signals, workers_), ceil_div(signals, kLongestShare));
    const auto wrap = [&](const kernels::Signals& all) {
      return all.inner_stride - (call.count.outer - 1) * all.outer_stride;
    };
    void* energies = launcher.scratch(signals * shape_.cluster() * shape_.warps() *
                                      std::int64_t{sizeof(kernels::Energies)});
    const kernels::TensorCoreArguments arguments{
        static_cast<const kernels::ConvolutionArguments&>(call),
        static_cast<kernels::Energies*>(energies),
        wrap(call.input),
        wrap(call.output),
        static_cast<int>(signals / workers),
        static_cast<int>(signals % workers),
        has_vectors(call.input, call.count),
        has_vectors(call.output, call.count)};
    common::launch(launcher, products_, {workers * shape_.cluster()}, arguments, call.epilogue);
    common::launch(launcher, repair_, {std::min(signals, repair_blocks_)}, arguments,
                   call.epilogue);
  }

 private:
  void add_products(KernelSource source, int occupancy) {
    source.number("kOccupancy", occupancy);
    if (shape_.cluster() > 1) source.cluster(shape_.cluster());
    KernelInstance kernel =
        source.instantiate("fft/cuda/tensor_core/convolution.hpp", "TensorCoreConvolution",
                           "fftconv_tensor_core", shape_.threads());
    kernel.dynamic_shared_bytes = shape_.shared_bytes();
    products_ = add(kernel);
  }

  void add_repair(KernelSource source, const RepairShape& repair) {
    source.type("Real", DType::f32)
        .number("kOccupancy", repair.occupancy)
        .number("kLineBytes", repair.line.shared_bytes());
    KernelInstance kernel = repair.line.instantiate(source, "fft/cuda/tensor_core/repair.hpp",
                                                    "ConvolutionRepair", "fftconv_repair");
    kernel.dynamic_shared_bytes = repair.dynamic_bytes;
    repair_ = add(kernel);
  }

  TensorCoreShape shape_;
  std::int64_t workers_;
  std::unique_ptr<const Plan> in_place_;
  std::size_t products_ = 0;
  std::size_t repair_ = 0;
  std::int64_t repair_blocks_ = 0;
};

}  // namespace

std::optional<Config> tensor_core_config(const ConvolutionProblem& bucket, const Target& target) {
  const Tier tier = tier_of(target);
  const int most_points =
      tier == Tier::wgmma ? TensorCoreShape::kMostPoints : TensorCoreShape::kMostBlockPoints;
  if (tier == Tier::portable || !is_16_bit(bucket.dtype) ||
      bucket.pass == ConvolutionPass::spectrum || bucket.pass == ConvolutionPass::correlation ||
      bucket.points < TensorCoreShape::kLeastPoints || bucket.points > most_points)
    return {};
  const TensorCoreShape shape{static_cast<int>(bucket.points)};
  // A thread with four tiles needs all the registers that it can have.
  const int resident_threads = shape.warp_tiles() == 4 ? 256 : 384;
  const int occupancy =
      resident_blocks(shape.threads(), resident_threads, shape.shared_bytes(), target);
  if (occupancy == 0 || RepairShape(shape, target).occupancy == 0) return {};
  return Config{std::string(kTensorCoreKernel),
                {{"occupancy", occupancy},
                 {"workers", occupancy * resident_clusters(shape.cluster(), target)}}};
}

bool tensor_cores_pay(const ConvolutionProblem& bucket, const Target& target) {
  // It has to make up for setting up its matrices, for its second launch and for each spectrum.
  constexpr double kPointsForMultiprocessor = 32768;
  const double points = static_cast<double>(bucket.batch) * static_cast<double>(bucket.channels) *
                        static_cast<double>(bucket.points);
  return tier_of(target) == Tier::wgmma &&
         points > kPointsForMultiprocessor * target.multiprocessors &&
         (bucket.batch > 1 || bucket.points == TensorCoreShape::kMostPoints);
}

std::unique_ptr<const Plan> tensor_core_plan(const ConvolutionProblem& bucket, const Config& config,
                                             const Target& target) {
  return std::make_unique<TensorCorePlan>(bucket, config, target);
}

}  // namespace structjit::ops::fft
