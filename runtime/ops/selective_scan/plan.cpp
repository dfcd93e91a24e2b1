// The policy and the Plan of both back ends, whose blocks and scratch are alike.

#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/common/strided_sum.hpp"
#include "runtime/ops/selective_scan/schema.hpp"

namespace structjit::ops::selective_scan {
namespace {

using channelwise::Operand;
using kernels::SumAxis;
using kernels::selective_scan::kBlockChannels;
using kernels::selective_scan::kChunk;

/// About 20 microseconds of work.
constexpr std::int64_t kExponentialsPerTask = 1 << 15;

class ScanPlan final : public Plan {
 public:
  ScanPlan(const ScanProblem& bucket, const Target& target) : bucket_(bucket) {
    const bool gpu = target.kind == DeviceKind::cuda;
    scan_ =
        add(KernelSource()
                .type("Data", bucket.dtype())
                .number("kStates", bucket.states)
                .flag("kBackward", bucket.backward)
                .flag("kTimeLast", gpu && bucket.time_last)
                .instantiate(gpu ? "selective_scan/cuda.hpp" : "selective_scan/cpu.hpp",
                             "selective_scan::Scan",
                             bucket.backward ? "selective_scan_backward" : "selective_scan_forward",
                             gpu ? kernels::selective_scan::kBlockThreads : 0));
    if (bucket.backward) sum_ = add(strided_sum_kernel(bucket.dtype(), target));
  }

  void issue(const void* given, Launcher& launcher) const override {
    Operands operands = *static_cast<const Operands*>(given);
    Arguments& arguments = operands.arguments;
    const channelwise::Sequences& sequences = arguments.sequences;
    channelwise::check_indices(launcher, sequences);
    if (bucket_.backward) take_scratch(arguments, launcher);
    const std::int64_t steps = sequences.rows * sequences.length / (sequences.count + 1) + 1;
    launcher.launch(scan_,
                    {sequences.count * arguments.channel_blocks(),
                     ceil_div(kExponentialsPerTask, steps * kBlockChannels * bucket_.states)},
                    &arguments);
    if (bucket_.backward) add_partials(operands, launcher);
  }

 private:
  void take_scratch(Arguments& arguments, Launcher& launcher) const {
    const auto floats = [&](std::int64_t count) {
      return static_cast<float*>(launcher.scratch(count * size_of(DType::f32)));
    };
    const channelwise::Sequences& sequences = arguments.sequences;
    const std::int64_t tokens = sequences.rows * sequences.length;
    const std::int64_t channels = arguments.groups * arguments.group_channels;
    const std::int64_t row = arguments.channel_blocks() * bucket_.states;
    arguments.checkpoints = floats((tokens / kChunk + sequences.count) * row * kBlockChannels);
    arguments.token_partials = floats(tokens * row * 2);
    arguments.channel_partials =
        channelwise::dense_operand(floats(sequences.count * channels * (arguments.states + 2)),
                                   DType::f32, {channels, arguments.states + 2});
  }

  void add_partials(const Operands& operands, Launcher& launcher) const {
    const Arguments& arguments = operands.arguments;
    const channelwise::Sequences& sequences = arguments.sequences;
    const auto sum = [&](const Operand& to, void* terms, std::int64_t first,
                         std::initializer_list<SumAxis> axes) {
      if (to.data == nullptr) return;
      const Launcher::Scope scope(launcher);
      StridedSum{sum_, launcher.device().kind, bucket_.dtype(), false, to.wide}.issue(
          launcher, terms != nullptr ? static_cast<float*>(terms) + first : nullptr, to.data, axes);
    };
    const auto over_channels = [&](const Operand& to, std::int64_t first) {
      const std::int64_t block = 2 * bucket_.states;
      const std::int64_t token = arguments.channel_blocks() * block;
      sum(to, arguments.token_partials, first,
          {{arguments.states, 1, to.strides[3]},
           {arguments.group_blocks(), block, 0},
           {arguments.groups, arguments.group_blocks() * block, to.strides[2]},
           {sequences.length, token, to.strides[1]},
           {sequences.rows, sequences.length * token, to.strides[0]}});
    };
    const auto over_sequences = [&](const Operand& to, std::int64_t first, std::int64_t count) {
      const Operand& terms = arguments.channel_partials;
      sum(to, terms.data, first,
          {{count, 1, to.strides[1]},
           {arguments.groups * arguments.group_channels, terms.strides[1], to.strides[0]},
           {sequences.count, terms.strides[0], 0}});
    };
    over_channels(operands.grad_b, 0);
    over_channels(operands.grad_c, bucket_.states);
    over_sequences(operands.grad_a, 0, arguments.states);
    over_sequences(operands.grad_d, arguments.states, 1);
    over_sequences(operands.grad_delta_bias, arguments.states + 1, 1);
  }

  ScanProblem bucket_;
  std::size_t scan_ = 0;
  std::size_t sum_ = 0;
};

}  // namespace

std::vector<Config> candidates(const ScanProblem& /*bucket*/, const Target& /*target*/) {
  return {{"chunks"}};
}

std::unique_ptr<const Plan> plan(const ScanProblem& bucket, const Config& /*config*/,
                                 const Target& target) {
  return std::make_unique<ScanPlan>(bucket, target);
}

}  // namespace structjit::ops::selective_scan
