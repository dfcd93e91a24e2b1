#include <algorithm>

#include "runtime/ops/scan/associative/schema.hpp"

namespace structjit::ops::scan::associative {
namespace {

using kernels::AssociativeArguments;
using kernels::ScanOperand;

/// On the CPU, about 20 microseconds of work.
constexpr std::int64_t kStepsPerTask = 1 << 13;

/// Points it to its last step, and the other way.
void turn_round(ScanOperand& operand, std::int64_t length, int element_bytes) {
  if (operand.data == nullptr) return;
  operand.data =
      static_cast<char*>(operand.data) + (length - 1) * operand.time_stride * element_bytes;
  operand.time_stride = -operand.time_stride;
}

/// The two back ends differ only in their tiles.
class ScanPlan final : public Plan {
 public:
  ScanPlan(const ScanProblem& bucket, const Config& config, const Target& target)
      : bucket_(bucket),
        is_gpu_(target.kind == DeviceKind::cuda),
        segments_(config.kernel == "split" ? config["segments"] : 1),
        block_sequences_(config[is_gpu_ ? "units" : "sequences"]),
        tile_steps_(std::int64_t{config["span"]} * (is_gpu_ ? config["threads"] * config["chunks"]
                                                            : config["width"] / block_sequences_)),
        sums_(bucket.dtype, /*repeatable=*/true, target) {
    forward_ = add_pass(bucket.backward ? ScanPass::exclusive : ScanPass::inclusive, config);
    if (!bucket.backward) return;
    adjoint_ = add_pass(ScanPass::adjoint, config);
    if (common::has_gradients(bucket.combine)) rounding_ = add(sums_.rounding_kernel());
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const ScanCall*>(operands);
    AssociativeArguments arguments = call.arguments;
    if (!bucket_.backward) {
      scan(forward_, arguments, launcher);
      return;
    }
    // The prefixes are found again: the forward call's may have been rounded to 16 bits.
    const int wide_bytes = real_size_of(bucket_.dtype);
    for (int value = 0; value < bucket_.values(); ++value) {
      arguments.output[value] = arguments.previous[value] = dense_scratch(arguments, launcher);
    }
    scan(forward_, arguments, launcher);
    for (int value = 0; value < bucket_.values(); ++value) {
      arguments.output[value] = call.arguments.output[value];
      for (ScanOperand* data : {arguments.x, arguments.grad_y, arguments.output})
        turn_round(data[value], arguments.length, size_of(bucket_.dtype));
      turn_round(arguments.previous[value], arguments.length, wide_bytes);
    }
    sums_.clear(call.combine, arguments.captures, launcher);
    scan(adjoint_, arguments, launcher);
    common::CaptureSums::round(call.combine, arguments.captures, rounding_, launcher);
  }

 private:
  struct Pass {
    std::size_t reduce = 0;
    std::size_t scan = 0;
  };

  Pass add_pass(ScanPass pass, const Config& config) {
    constexpr std::array kPasses{"inclusive", "exclusive", "adjoint"};
    const std::string element =
        bucket_.values() == 1 ? "Real" : concat("Tuple<Real, ", bucket_.values(), ">");
    const std::string both = concat("const ", element, " a, const ", element, " b");
    KernelSource source;
    source.type("Data", bucket_.dtype)
        .number("kValues", bucket_.values())
        .enumerator("kPass", "ScanPass", kPasses.at(static_cast<std::size_t>(pass)))
        .function("Combine", {"combine", element, both}, &bucket_.code())
        .number("kSpan", config["span"]);
    sums_.add_to(source);
    if (is_gpu_) {
      const bool descends = bucket_.reverse != (pass == ScanPass::adjoint);
      source.flag("kTimeLast", bucket_.time_last())
          .flag("kPacked", bucket_.is_packed())
          .flag("kDescending", bucket_.is_packed() && descends)
          .flag("kSplit", segments_ > 1)
          .number("kPrefetch", config["prefetch"])
          .number("kAxes", bucket_.nested ? kernels::kMaxBatchAxes : bucket_.usual_axes())
          .number("kUnits", block_sequences_)
          .number("kWidth", 1)
          .number("kTimeThreads", config["threads"])
          .number("kChunks", config["chunks"]);
    } else {
      source.number("kWidth", config["width"]).number("kSequences", block_sequences_);
    }
    const auto add_kernel = [&](bool reduces) {
      return add(
          KernelSource(source)
              .flag("kReduces", reduces)
              .instantiate(is_gpu_ ? "scan/associative/cuda.hpp" : "scan/associative/cpu.hpp",
                           "AssociativeScan",
                           concat("associative_scan", pass == ScanPass::adjoint ? "_backward" : "",
                                  reduces ? "_reduce" : ""),
                           is_gpu_ ? block_sequences_ * config["threads"] : 0));
    };
    return {segments_ > 1 ? add_kernel(true) : 0, add_kernel(false)};
  }

  /// For one value of every step, unrounded, and laid out like the data.
  ScanOperand dense_scratch(const AssociativeArguments& arguments, Launcher& launcher) const {
    const int bytes = real_size_of(bucket_.dtype);
    ScanOperand operand{launcher.scratch(arguments.sequences * arguments.length * bytes), 0, {}};
    const bool time_last = bucket_.time_last();
    operand.time_stride = time_last ? 1 : arguments.extents[0];
    operand.strides[0] = time_last ? arguments.length : 1;
    std::int64_t inner = arguments.extents[0] * arguments.length;
    for (int axis = 1; axis < arguments.axes; ++axis)
      operand.strides[axis] = std::exchange(inner, inner * arguments.extents[axis]);
    if (bucket_.reverse) turn_round(operand, arguments.length, bytes);
    return operand;
  }

  void scan(const Pass& pass, AssociativeArguments& arguments, Launcher& launcher) const {
    if (arguments.sequences == 0 || arguments.length == 0) return;
    arguments.segment_steps = round_up(ceil_div(arguments.length, segments_), tile_steps_);
    const std::int64_t segments = ceil_div(arguments.length, arguments.segment_steps);
    arguments.segments = static_cast<int>(segments);
    const std::int64_t groups = ceil_div(arguments.sequences, block_sequences_);
    const std::int64_t per_task =
        ceil_div(kStepsPerTask / block_sequences_, arguments.segment_steps);
    if (segments > 1) {
      arguments.totals = launcher.scratch(arguments.sequences * segments * bucket_.run_bytes());
      launcher.launch(pass.reduce, {groups * (segments - 1), per_task}, &arguments);
    }
    launcher.launch(pass.scan, {groups * segments, per_task}, &arguments);
  }

  ScanProblem bucket_;
  bool is_gpu_;
  int segments_;
  int block_sequences_;
  std::int64_t tile_steps_;
  common::CaptureSums sums_;
  Pass forward_;
  Pass adjoint_;
  std::size_t rounding_ = 0;
};

}  // namespace

std::unique_ptr<const Plan> plan(const ScanProblem& bucket, const Config& config,
                                 const Target& target) {
  return std::make_unique<ScanPlan>(bucket, config, target);
}

}  // namespace structjit::ops::scan::associative
