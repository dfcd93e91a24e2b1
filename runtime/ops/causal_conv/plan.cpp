// The policy and the Plan of both back ends, which launch the same walks.

#include <algorithm>

#include "core/text.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/causal_conv/schema.hpp"
#include "runtime/ops/common/strided_sum.hpp"

namespace structjit::ops::causal_conv {
namespace {

using kernels::SumAxis;
using kernels::causal_conv::kBlockThreads;
using kernels::causal_conv::kTileChannels;
using kernels::causal_conv::kTileWarps;

constexpr int kCpuLanes = 32;
/// About 20 microseconds of work.
constexpr std::int64_t kElementsPerTask = 1 << 15;
/// Spans shorten until there are this many threads, which fill a large GPU. It is not the device's
/// own number, so that the order of the sums follows from the shape alone.
constexpr std::int64_t kEnoughThreads = 1 << 16;

class ConvPlan final : public Plan {
 public:
  ConvPlan(const ConvProblem& bucket, const Config& config, const Target& target)
      : bucket_(bucket),
        is_gpu_(target.kind == DeviceKind::cuda),
        blocks_share_tiles_(is_gpu_ && config.kernel == "tiles"),
        state_lanes_(is_gpu_ ? 1 : kCpuLanes) {
    const int threads = is_gpu_ ? kBlockThreads : 0;
    const bool is_step = bucket.pass == Pass::step;
    const bool is_backward = bucket.pass == Pass::backward;
    const std::string name = concat("causal_conv1d", is_backward ? "_backward" : "");
    const auto source = [&] {
      return KernelSource()
          .type("Data", bucket.dtype())
          .number("kTaps", bucket.taps)
          .flag("kSilu", bucket.silu)
          .flag("kBackward", is_backward);
    };
    states_ = add(source()
                      .flag("kStep", is_step)
                      .number("kLanes", state_lanes_)
                      .instantiate("causal_conv/states.hpp", "causal_conv::States",
                                   concat(name, is_step ? "_step" : "_states"), threads));
    if (is_step) return;
    lanes_ = blocks_share_tiles_ ? 1 : config["lanes"];
    span_ = is_gpu_ ? config["span"] : kernels::causal_conv::kCpuSpan;
    walk_ = add(source()
                    .number("kLanes", lanes_)
                    .number("kDepth", config["depth"])
                    .instantiate(is_gpu_ ? "causal_conv/cuda.hpp" : "causal_conv/cpu.hpp",
                                 config.kernel == "tiles" ? "causal_conv::ConvolveTiles"
                                                          : "causal_conv::Convolve",
                                 name, threads));
    if (is_backward) sum_ = add(strided_sum_kernel(bucket.dtype(), target));
  }

  void issue(const void* given, Launcher& launcher) const override {
    const auto& operands = *static_cast<const Operands*>(given);
    Arguments arguments = operands.arguments;
    channelwise::check_indices(launcher, arguments.sequences);
    if (bucket_.pass != Pass::step) walk(operands, launcher);
    if (bucket_.pass == Pass::step || arguments.result_state.data != nullptr ||
        arguments.grad_final.data != nullptr) {
      arguments.packs = ceil_div(arguments.channels, state_lanes_);
      launcher.launch(states_,
                      grid_of(arguments.sequences.count * arguments.packs, 8 * bucket_.taps),
                      &arguments);
    }
  }

 private:
  [[nodiscard]] Grid grid_of(std::int64_t walks, std::int64_t steps) const {
    if (is_gpu_) return {ceil_div(walks, kBlockThreads)};
    return {walks, ceil_div(kElementsPerTask, kCpuLanes * steps)};
  }

  void walk(const Operands& operands, Launcher& launcher) const {
    Arguments arguments = operands.arguments;
    const std::int64_t channels = arguments.channels;
    arguments.packs = ceil_div(channels, blocks_share_tiles_ ? kTileChannels : lanes_);
    const auto cut = [&](std::int64_t span) {
      arguments.span = span;
      arguments.spans = ceil_div(arguments.sequences.length, span);
      return arguments.sequences.rows * arguments.spans * arguments.packs;
    };
    const std::int64_t shortest = blocks_share_tiles_ ? 128 : 16;
    std::int64_t walks = cut(span_);
    while (is_gpu_ && arguments.span > shortest &&
           walks * (blocks_share_tiles_ ? kBlockThreads : 1) < kEnoughThreads)
      walks = cut(arguments.span / 2);

    const std::int64_t parts = walks / arguments.packs * (blocks_share_tiles_ ? kTileWarps : 1);
    const std::int64_t part_size = (bucket_.taps + 1) * channels;
    const bool sums = operands.grad_weight.data != nullptr || operands.grad_bias.data != nullptr;
    auto* partials = static_cast<float*>(
        sums ? launcher.scratch(parts * part_size * size_of(DType::f32)) : nullptr);
    arguments.partials = {{partials, {part_size, channels, 1}}, true};
    launcher.launch(walk_, blocks_share_tiles_ ? Grid{walks} : grid_of(walks, span_), &arguments);

    const auto sum = [&](const channelwise::Operand& to, std::int64_t first, std::int64_t taps) {
      if (to.data == nullptr) return;
      const std::array axes{SumAxis{channels, 1, to.strides[0]},
                            SumAxis{taps, channels, to.strides[1]}, SumAxis{parts, part_size, 0}};
      StridedSum{sum_, launcher.device().kind, bucket_.dtype(), false, to.wide}.issue(
          launcher, parts > 0 ? partials + first * channels : partials, to.data, axes);
    };
    sum(operands.grad_weight, 0, bucket_.taps);
    sum(operands.grad_bias, bucket_.taps, 1);
  }

  ConvProblem bucket_;
  bool is_gpu_;
  bool blocks_share_tiles_;
  int state_lanes_;
  int lanes_ = 1;
  int span_ = 1;
  std::size_t states_ = 0;
  std::size_t walk_ = 0;
  std::size_t sum_ = 0;
};

Config walks(int lanes, int depth, int span) {
  return {"walks", {{"lanes", lanes}, {"depth", depth}, {"span", span}}};
}

}  // namespace

// A block costs nearly as much however little of its tile is filled. A walk in place costs a sector
// for each store, and the backward pass has no more stores than the forward one.
bool repays_tiles(const Arguments& arguments, DType dtype, bool backward) {
  constexpr std::int64_t kLongestInPlace = 64;
  const std::int64_t length = arguments.sequences.length;
  const std::int64_t channels = std::min<std::int64_t>(arguments.channels, kTileChannels);
  return length > kLongestInPlace || length * channels * size_of(dtype) > (backward ? 2048 : 1024);
}

// A span reads taps - 1 steps twice, and in the backward pass writes taps + 1 partial sums. Those
// are added in an order that follows from the span and the lanes, so that pass has one choice.
std::vector<Config> candidates(const ConvProblem& bucket, const Target& target) {
  if (bucket.pass == Pass::step) return {{"steps"}};
  if (target.kind == DeviceKind::cpu) {
    const int lanes = bucket.channels <= kCpuLanes / 2 ? kCpuLanes / 2 : kCpuLanes;
    return {{bucket.time_last ? "tiles" : "walks", {{"lanes", lanes}, {"depth", 1}}}};
  }
  if (bucket.time_last) return {{"tiles", {{"depth", 4}, {"span", 1024}}}};
  const bool is_backward = bucket.pass == Pass::backward;
  if (bucket.unaligned) return {walks(1, 8, is_backward ? 128 : 64)};
  // More taps, or wider elements, leave registers for fewer channels.
  const int lanes = bucket.taps > 4 || (is_backward && bucket.dtype() == DType::f32) ? 2 : kPack;
  if (is_backward) return {walks(lanes, 8, 128)};
  return {walks(lanes, 8, 64), walks(lanes, 8, 32), walks(lanes, 8, 128), walks(lanes, 16, 64)};
}

std::unique_ptr<const Plan> plan(const ConvProblem& bucket, const Config& config,
                                 const Target& target) {
  return std::make_unique<ConvPlan>(bucket, config, target);
}

}  // namespace structjit::ops::causal_conv
