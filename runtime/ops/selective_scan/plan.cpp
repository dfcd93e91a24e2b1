// The policy and the Plan of both back ends, whose blocks and scratch are alike.

#include <algorithm>

#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/common/strided_sum.hpp"
#include "runtime/ops/selective_scan/schema.hpp"

namespace structjit::ops::selective_scan {
namespace {

using channelwise::Operand;
using kernels::SumAxis;
using kernels::selective_scan::kBlockChannels;
using kernels::selective_scan::kChainThreads;
using kernels::selective_scan::kChunk;

/// About 20 microseconds of work.
constexpr std::int64_t kExponentialsPerTask = 1 << 15;

/// The blocks that an H100 runs at once. It is the same for every GPU, so that the bits are.
constexpr std::int64_t kBlocksAtOnce = 528;
/// The maps cost nearly as much again as the forward pass, so fewer segments gain too little.
constexpr std::int64_t kFewestSegments = 4;
constexpr std::int64_t kShortestSegment = 64;
/// Shorter sequences are over before two more launches are repaid.
constexpr std::int64_t kShortestSplit = 512;

std::int64_t mean_length(const channelwise::Sequences& all) {
  return ceil_div(all.rows * all.length, std::max<std::int64_t>(all.count, 1));
}

std::int64_t segments_that_fit(const Arguments& arguments) {
  const std::int64_t blocks = arguments.sequences.count * arguments.channel_blocks();
  return std::max<std::int64_t>(kBlocksAtOnce / std::max<std::int64_t>(blocks, 1), 1);
}

std::int64_t segment_length(const Arguments& arguments) {
  const std::int64_t even =
      ceil_div(mean_length(arguments.sequences), segments_that_fit(arguments));
  return std::max(kShortestSegment, round_up(even, kChunk));
}

class ScanPlan final : public Plan {
 public:
  ScanPlan(const ScanProblem& bucket, const Target& target) : bucket_(bucket) {
    const bool gpu = target.kind == DeviceKind::cuda;
    // A workload that was recorded on a GPU may be bundled for a CPU.
    bucket_.split &= gpu;
    const std::string name = bucket.backward ? "selective_scan_backward" : "selective_scan_forward";
    const auto add_scan = [&](bool finds_maps) {
      return add(KernelSource()
                     .type("Data", bucket.dtype())
                     .number("kStates", bucket.states)
                     .flag("kBackward", bucket.backward)
                     .flag("kTimeLast", gpu && bucket.time_last)
                     .flag("kSplit", bucket_.split)
                     .flag("kFindsMaps", finds_maps)
                     .instantiate(gpu ? "selective_scan/cuda.hpp" : "selective_scan/cpu.hpp",
                                  "selective_scan::Scan", finds_maps ? name + "_maps" : name,
                                  gpu ? kernels::selective_scan::kBlockThreads : 0));
    };
    scan_ = add_scan(false);
    if (bucket.backward) sum_ = add(strided_sum_kernel(bucket.dtype(), target));
    if (!bucket_.split) return;
    maps_ = add_scan(true);
    chain_ = add(KernelSource()
                     .flag("kBackward", bucket.backward)
                     .instantiate("selective_scan/chain.hpp", "selective_scan::Chain",
                                  name + "_chain", kChainThreads));
  }

  void issue(const void* given, Launcher& launcher) const override {
    Operands operands = *static_cast<const Operands*>(given);
    Arguments& arguments = operands.arguments;
    const channelwise::Sequences& sequences = arguments.sequences;
    channelwise::check_indices(launcher, sequences);
    if (bucket_.split) find_entries(arguments, launcher);
    if (bucket_.backward) take_scratch(arguments, launcher);
    const std::int64_t steps = sequences.rows * sequences.length / (sequences.count + 1) + 1;
    launcher.launch(scan_,
                    {slots(arguments) * arguments.channel_blocks(),
                     ceil_div(kExponentialsPerTask, steps * kBlockChannels * bucket_.states)},
                    &arguments);
    if (bucket_.backward) add_partials(operands, launcher);
  }

 private:
  [[nodiscard]] std::int64_t slots(const Arguments& arguments) const {
    return bucket_.split ? arguments.segments.slots : arguments.sequences.count;
  }

  static float* floats(Launcher& launcher, std::int64_t count) {
    return static_cast<float*>(launcher.scratch(count * size_of(DType::f32)));
  }

  /// Scratch of [slots, channels, width].
  Operand for_each_slot(const Arguments& arguments, std::int64_t width, Launcher& launcher) const {
    const std::int64_t channels = arguments.groups * arguments.group_channels;
    return channelwise::dense_operand(floats(launcher, slots(arguments) * channels * width),
                                      DType::f32, {channels, width});
  }

  /// Cuts time into segments, and finds what enters each.
  void find_entries(Arguments& arguments, Launcher& launcher) const {
    arguments.segments = channelwise::pieces_of(arguments.sequences, segment_length(arguments), 1);
    arguments.map_decays = for_each_slot(arguments, arguments.states, launcher);
    arguments.map_states = for_each_slot(arguments, arguments.states, launcher);
    if (bucket_.backward)
      arguments.map_gradients = for_each_slot(arguments, arguments.states, launcher);
    launcher.launch(maps_, {slots(arguments) * arguments.channel_blocks()}, &arguments);
    const std::int64_t elements = arguments.sequences.count * arguments.map_states.strides[0];
    launcher.launch(chain_, {ceil_div(elements, kChainThreads)}, &arguments);
  }

  void take_scratch(Arguments& arguments, Launcher& launcher) const {
    const channelwise::Sequences& sequences = arguments.sequences;
    const std::int64_t tokens = sequences.rows * sequences.length;
    const std::int64_t row = arguments.channel_blocks() * bucket_.states;
    arguments.checkpoints =
        floats(launcher, (tokens / kChunk + sequences.count) * row * kBlockChannels);
    arguments.token_partials = floats(launcher, tokens * row * 2);
    arguments.channel_partials = for_each_slot(arguments, arguments.states + 2, launcher);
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
           {slots(arguments), terms.strides[0], 0}});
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
  std::size_t maps_ = 0;
  std::size_t chain_ = 0;
};

}  // namespace

bool splits_time(const Arguments& arguments) {
  return mean_length(arguments.sequences) >= kShortestSplit &&
         segments_that_fit(arguments) >= kFewestSegments;
}

std::vector<Config> candidates(const ScanProblem& /*bucket*/, const Target& /*target*/) {
  return {{"chunks"}};
}

std::unique_ptr<const Plan> plan(const ScanProblem& bucket, const Config& /*config*/,
                                 const Target& target) {
  return std::make_unique<ScanPlan>(bucket, target);
}

}  // namespace structjit::ops::selective_scan
