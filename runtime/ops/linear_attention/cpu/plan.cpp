// The CPU's policy, which has one Config, and its Plans.

#include <algorithm>

#include "linear_attention/cpu/arguments.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/common/strided_sum.hpp"
#include "runtime/ops/linear_attention/schema.hpp"

namespace structjit::ops::linear_attention::cpu {
namespace {

using kernels::SumAxis;
using kernels::linear_attention::cpu::BackwardArguments;
using kernels::linear_attention::cpu::kChunk;
using kernels::linear_attention::cpu::kPanel;

KernelSource source_for(const ChunkProblem& bucket, const Target& target) {
  return KernelSource()
      .type("Data", bucket.dtype())
      .number("kKeys", bucket.key_dim)
      .number("kLanes", target.vector_bytes / size_of(DType::f32))
      .flag("kByChannel", bucket.decay == Decay::channel)
      .flag("kDelta", bucket.delta);
}

/// `elements` of a state take each step in a block.
Grid grid_for(const Arguments& arguments, std::int64_t blocks_for_sequence, std::int64_t elements) {
  constexpr std::int64_t kUpdatesPerTask = 1 << 18;  // About 20 microseconds.
  const channelwise::Sequences& sequences = arguments.sequences;
  const std::int64_t steps = sequences.rows * sequences.length / (sequences.count + 1) + 1;
  return {sequences.count * blocks_for_sequence, ceil_div(kUpdatesPerTask, steps * elements)};
}

class ForwardPlan final : public Plan {
 public:
  ForwardPlan(const ChunkProblem& bucket, const Target& target) {
    add(source_for(bucket, target)
            .instantiate("linear_attention/cpu/forward.hpp", "linear_attention::cpu::Forward",
                         "linear_attention_forward"));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const Arguments& arguments = static_cast<const Operands*>(operands)->arguments;
    channelwise::check_indices(launcher, arguments.sequences);
    launcher.launch(0,
                    grid_for(arguments, arguments.heads * ceil_div(arguments.value_width, kPanel),
                             std::int64_t{arguments.key_width} * kPanel),
                    &arguments);
  }
};

/// Each part has checkpoints and terms of its own, which take 24 K bytes for a token. So a part has
/// heads enough to outweigh them, and there are no more parts than a machine can use.
int parts_for(const Arguments& arguments) {
  constexpr std::int64_t kEnoughBlocks = 64;
  const std::int64_t fewest_heads =
      ceil_div(std::int64_t{2} * arguments.key_width, arguments.value_width);
  const std::int64_t blocks =
      std::max<std::int64_t>(arguments.sequences.count * arguments.key_heads, 1);
  return static_cast<int>(std::clamp<std::int64_t>(arguments.group() / fewest_heads, 1,
                                                   ceil_div(kEnoughBlocks, blocks)));
}

class BackwardPlan final : public Plan {
 public:
  BackwardPlan(const ChunkProblem& bucket, const Target& target)
      : bucket_(bucket),
        reverse_(
            add(source_for(bucket, target)
                    .instantiate("linear_attention/cpu/backward.hpp",
                                 "linear_attention::cpu::Backward", "linear_attention_backward"))),
        sum_(add(strided_sum_kernel(bucket.dtype(), target))) {}

  void issue(const void* given, Launcher& launcher) const override {
    const auto& operands = *static_cast<const Operands*>(given);
    channelwise::check_indices(launcher, operands.arguments.sequences);
    const BackwardArguments arguments = with_scratch(operands, launcher);
    launcher.launch(reverse_,
                    grid_for(arguments, std::int64_t{arguments.key_heads} * arguments.parts,
                             std::int64_t{4} * arguments.key_width * arguments.value_width),
                    &arguments);
    add_terms(operands, arguments, launcher);
  }

 private:
  [[nodiscard]] std::int64_t decay_width() const {
    return bucket_.decay == Decay::channel ? bucket_.key_dim : 1;
  }

  BackwardArguments with_scratch(const Operands& operands, Launcher& launcher) const {
    const auto terms = [&](std::int64_t count, const auto&... gradients) -> float* {
      if (((gradients.data == nullptr) && ...)) return nullptr;
      void* data = launcher.scratch(count * size_of(DType::f32));
      launcher.fill(data, 0, count * size_of(DType::f32));
      return static_cast<float*>(data);
    };
    BackwardArguments own{};
    static_cast<Arguments&>(own) = operands.arguments;
    own.parts = parts_for(own);
    const std::int64_t tokens = own.sequences.rows * own.sequences.length;
    const std::int64_t blocks = std::int64_t{own.key_heads} * own.parts;
    own.checkpoints = static_cast<float*>(
        launcher.scratch(tokens / kChunk * blocks * own.checkpoint_size() * size_of(DType::f32)));
    own.q_terms = terms(tokens * blocks * own.key_width, own.grad_q);
    own.k_terms = terms(tokens * blocks * own.key_width, own.grad_k);
    own.decay_terms = terms(tokens * own.heads * decay_width(), own.grad_log_decay,
                            operands.grad_constant_decay, operands.grad_rates);
    own.beta_terms = terms(tokens * own.heads, own.grad_beta, operands.grad_step_bias);
    own.skip_terms = terms(own.sequences.count * own.heads * own.value_width, operands.grad_skip);
    return own;
  }

  void add_terms(const Operands& operands, const BackwardArguments& own, Launcher& launcher) const {
    const channelwise::Sequences& sequences = own.sequences;
    const auto sum = [&](const Operand& to, const float* terms,
                         std::initializer_list<SumAxis> axes) {
      if (to.data == nullptr) return;
      const Launcher::Scope scope(launcher);
      StridedSum{sum_, DeviceKind::cpu, bucket_.dtype(), false, to.wide}.issue(launcher, terms,
                                                                               to.data, axes);
    };
    const auto for_each_token = [&](const Operand& to, const float* terms, std::int64_t heads,
                                    std::int64_t width, std::int64_t parts) {
      const std::int64_t row = sequences.length * heads * width;
      // An empty tensor may have strides of 0, which would ask for a sum.
      if (sequences.rows * row == 0) return;
      sum(to, terms,
          {{width, 1, to.strides[3]},
           {heads, width, to.strides[2]},
           {sequences.length, heads * width, to.strides[1]},
           {sequences.rows, row, to.strides[0]},
           {parts, sequences.rows * row, 0}});
    };
    const auto for_each_head = [&](const Operand& to, const float* terms) {
      sum(to, terms,
          {{own.heads, 1, to.strides[0]}, {sequences.rows * sequences.length, own.heads, 0}});
    };
    for_each_token(own.grad_q, own.q_terms, own.key_heads, own.key_width, own.parts);
    for_each_token(own.grad_k, own.k_terms, own.key_heads, own.key_width, own.parts);
    for_each_token(own.grad_log_decay, own.decay_terms, own.heads, decay_width(), 1);
    for_each_token(own.grad_beta, own.beta_terms, own.heads, 1, 1);
    for_each_head(operands.grad_constant_decay, own.decay_terms);
    for_each_head(operands.grad_rates, own.decay_terms);
    for_each_head(operands.grad_step_bias, own.beta_terms);
    const Operand& skip = operands.grad_skip;
    sum(skip, own.skip_terms,
        {{own.value_width, 1, skip.strides[1]},
         {own.heads, own.value_width, skip.strides[0]},
         {sequences.count, std::int64_t{own.heads} * own.value_width, 0}});
  }

  ChunkProblem bucket_;
  std::size_t reverse_;
  std::size_t sum_;
};

}  // namespace

std::vector<Config> candidates(const ChunkProblem& /*bucket*/, const Target& /*target*/) {
  return {{"tiles"}};
}

std::unique_ptr<const Plan> plan(const ChunkProblem& bucket, const Config& /*config*/,
                                 const Target& target) {
  if (bucket.backward) return std::make_unique<BackwardPlan>(bucket, target);
  return std::make_unique<ForwardPlan>(bucket, target);
}

}  // namespace structjit::ops::linear_attention::cpu
