#include "runtime/ops/linear_attention/cuda/plan.hpp"

#include <algorithm>
#include <utility>

#include "core/text.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/common/strided_sum.hpp"

namespace structjit::ops::linear_attention::cuda {
namespace {

using namespace kernels::linear_attention;
using channelwise::pieces_of;

class ChunkPlan final : public Plan {
 public:
  ChunkPlan(const ChunkProblem& bucket, const Config& config, const Target& target)
      : bucket_(bucket),
        shape_(shape_of(
            bucket,
            static_cast<Tier>(std::ranges::find(kTierNames, config.kernel) - kTierNames.begin()),
            config["chunk"])),
        multiprocessors_(target.multiprocessors) {
    // Only Mamba-2 has a z, whose gradient needs the outputs.
    bucket_.gated &= !bucket.delta && bucket.decay == Decay::head;
    prepare_ = add_kernel(source(), "prepare", "Prepare", PrepareMemory(shape_).threads,
                          PrepareMemory(shape_).bytes);
    clear_ =
        add_kernel(KernelSource().type("Data", bucket.dtype()), "clear", "Clear", kClearThreads);
    forward_ = add_pass(false, !bucket.backward || bucket_.gated, config["stages"]);
    if (!bucket.backward) return;
    reverse_ = add_pass(true, true, config["stages"]);
    const bool by_channel = bucket.decay == Decay::channel;
    key_gradients_ = add_kernel(source().number("kStages", config["gradient_stages"]),
                                by_channel ? "channel_gradients" : "head_gradients",
                                by_channel ? "ChannelGradients" : "HeadGradients", shape_.threads(),
                                shared_bytes(GradientMemory(shape_), config["gradient_stages"]));
    gate_gradients_ = add_kernel(source(), "gate_gradients", "GateGradients", shape_.chunk);
    sum_ = add(strided_sum_kernel(bucket.dtype(), target));
  }

  void issue(const void* given, Launcher& launcher) const override {
    const auto& operands = *static_cast<const Operands*>(given);
    ChunkArguments arguments{};
    static_cast<Arguments&>(arguments) = operands.arguments;
    const channelwise::Sequences& all = arguments.sequences;
    arguments.chunks = pieces_of(all, shape_.chunk, 0);
    arguments.segments =
        pieces_of(all, bucket_.split ? segment_length(arguments) : all.length + 1, 1);
    if (all.offsets != nullptr) clear_unused(arguments, launcher);
    if (bucket_.backward) {
      issue_backward(operands, arguments, launcher);
    } else {
      prepare(arguments, launcher);
      scan(forward_, arguments,
           {arguments.v, arguments.y, arguments.initial, arguments.final_state}, launcher);
    }
  }

 private:
  /// The kernels that carry a state in one direction. Those after the first serve split time.
  struct Pass {
    std::size_t scan = 0;
    std::size_t maps = 0;
    std::size_t chain = 0;
  };

  struct ScanTensors {
    Operand source;
    Operand result;
    Operand entry_state;
    Operand exit_state{};
    const void* kept_states = nullptr;
  };

  [[nodiscard]] KernelSource source() const {
    return KernelSource()
        .type("Data", bucket_.dtype())
        .numbers("kShape", "linear_attention::Shape", shape_);
  }

  std::size_t add_kernel(const KernelSource& source, std::string_view file, std::string_view body,
                         int threads, int shared = 0, std::string_view name = {}) {
    KernelInstance kernel = source.instantiate(
        concat("linear_attention/cuda/", file, ".hpp"), concat("linear_attention::", body),
        concat("linear_attention_", name.empty() ? file : name), threads);
    kernel.dynamic_shared_bytes = shared;
    return add(std::move(kernel));
  }

  Pass add_pass(bool reverse, bool output, int stages) {
    const auto add_scan = [&](bool with_output, bool keeps_states) {
      return add_kernel(source()
                            .flag("kReverse", reverse)
                            .flag("kOutput", with_output)
                            .flag("kGated", bucket_.gated && with_output && !reverse)
                            .flag("kKeepsStates", keeps_states)
                            .number("kStages", stages),
                        "scan", "Scan", kScanThreads,
                        shared_bytes(ScanMemory(shape_, reverse, with_output), stages),
                        concat(reverse ? "reverse_" : "", with_output ? "scan" : "states"));
    };
    Pass pass{add_scan(output, bucket_.backward)};
    if (bucket_.split) {
      pass.maps = add_scan(false, !reverse);
      pass.chain = add_kernel(source().flag("kReverse", reverse), "chain", "Chain", shape_.keys);
    }
    return pass;
  }

  static std::int64_t records(const ChunkArguments& arguments) {
    return std::int64_t{arguments.chunks.slots} * arguments.heads;
  }

  static float* floats(Launcher& launcher, std::int64_t count) {
    return static_cast<float*>(launcher.scratch(count * size_of(DType::f32)));
  }

  static void clear_spare_slots(const ChunkArguments& arguments, float* terms, std::int64_t each,
                                Launcher& launcher) {
    if (arguments.sequences.offsets != nullptr)
      launcher.fill(terms, 0, records(arguments) * each * size_of(DType::f32));
  }

  void clear_unused(const ChunkArguments& own, Launcher& launcher) const {
    const ClearArguments arguments{
        own.sequences,
        {{bucket_.backward ? own.grad_v : own.y, own.heads, own.value_width},
         {own.grad_z, own.heads, own.value_width},
         {own.grad_q, own.key_heads, own.key_width},
         {own.grad_k, own.key_heads, own.key_width},
         {own.grad_log_decay, own.heads, bucket_.decay == Decay::channel ? own.key_width : 1},
         {own.grad_beta, own.heads, 1}}};
    launcher.launch(clear_, {std::min<std::int64_t>(own.sequences.length, 4 * multiprocessors_)},
                    &arguments);
  }

  void prepare(ChunkArguments& arguments, Launcher& launcher) const {
    const std::int64_t count = records(arguments);
    const auto tiles = [&](int width) {
      return launcher.scratch(count * shape_.tile_bytes(width));
    };
    arguments.factors = floats(launcher, count * kFactors * shape_.chunk);
    if (bucket_.delta) arguments.inverses = tiles(shape_.chunk);
    if (bucket_.decay == Decay::channel) {
      arguments.scores = tiles(shape_.chunk);
      arguments.decayed = tiles((2 + shape_.delta) * shape_.keys);
      arguments.decays = floats(launcher, count * shape_.keys);
    }
    launcher.launch(prepare_, {count}, &arguments);
  }

  void scan(const Pass& pass, ChunkArguments arguments, const ScanTensors& tensors,
            Launcher& launcher) const {
    const Launcher::Scope scope(launcher);
    const std::int64_t scans = std::int64_t{arguments.segments.slots} * arguments.heads;
    arguments.source = tensors.source;
    arguments.entry_state = tensors.entry_state;
    if (bucket_.split) {
      const int unit_slices = shape_.delta * static_cast<int>(ceil_div(shape_.keys, kValueSlice));
      arguments.slices = arguments.value_slices() + unit_slices;
      arguments.map_rows = arguments.slices * kValueSlice + 1 - shape_.delta;
      arguments.maps = floats(launcher, scans * arguments.map_rows * shape_.keys);
      launcher.launch(pass.maps, {scans * arguments.slices}, &arguments);
      launcher.launch(
          pass.chain,
          {arguments.sequences.count * arguments.heads * arguments.value_width / kChainRows},
          &arguments);
      arguments.entry_state =
          channelwise::dense_operand(std::exchange(arguments.maps, nullptr), DType::f32,
                                     {arguments.heads, arguments.map_rows, shape_.keys});
      std::swap(arguments.entry_state.strides[2], arguments.entry_state.strides[3]);
    }
    arguments.slices = arguments.value_slices();
    arguments.result = tensors.result;
    arguments.exit_state = tensors.exit_state;
    arguments.kept_states = const_cast<void*>(tensors.kept_states);
    launcher.launch(pass.scan, {scans * arguments.slices}, &arguments);
  }

  void issue_backward(const Operands& operands, ChunkArguments& arguments,
                      Launcher& launcher) const {
    const channelwise::Sequences& all = arguments.sequences;
    const auto values = [&] {
      const Dims row{all.length, arguments.heads, arguments.value_width};
      return channelwise::dense_operand(
          launcher.scratch(all.rows * element_count(row) * shape_.element_bytes), bucket_.dtype(),
          row);
    };
    const auto states = [&] {
      return launcher.scratch(records(arguments) * arguments.value_slices() * kValueSlice *
                              shape_.keys * shape_.element_bytes);
    };
    const bool of_gates =
        is_any_given({arguments.grad_log_decay, arguments.grad_beta, operands.grad_constant_decay,
                      operands.grad_rates, operands.grad_step_bias});
    const bool of_keys =
        of_gates || is_any_given({arguments.grad_q, arguments.grad_k, operands.grad_skip});
    // Sequences of one chunk meet no state but those that the call gives.
    const bool has_states = !shape_.may_omit_states() || all.length > shape_.chunk ||
                            is_any_given({arguments.initial, arguments.grad_final});
    arguments.finds_key_gradients = of_keys;
    if (of_keys && has_states) {
      arguments.states = states();
      arguments.grad_states = states();
    }
    prepare(arguments, launcher);

    // The first pass writes E or, where z gates the outputs, the gradient of what it gates.
    const bool is_gated = arguments.z.data != nullptr;
    const Operand written = is_gated || (bucket_.delta && of_keys) ? values() : Operand{};
    if (is_gated || (of_keys && (has_states || bucket_.delta)))
      scan(forward_, arguments, {arguments.v, written, arguments.initial, {}, arguments.states},
           launcher);
    const Operand grad_outputs = is_gated ? written : arguments.grad_y;
    const Operand grad_values =
        bucket_.delta && of_keys && arguments.grad_v.data == nullptr ? values() : arguments.grad_v;
    scan(reverse_, arguments,
         {grad_outputs, grad_values, arguments.grad_final, arguments.grad_initial,
          arguments.grad_states},
         launcher);
    if (!of_keys) return;
    arguments.source = grad_outputs;
    arguments.result = grad_values;
    arguments.errors = bucket_.delta ? written : arguments.v;
    issue_gradients(operands, arguments, of_gates, launcher);
  }

  static bool is_any_given(std::initializer_list<Operand> operands) {
    return std::ranges::any_of(operands, [](const Operand& own) { return own.data != nullptr; });
  }

  void issue_key_gradients(ChunkArguments arguments, Launcher& launcher) const {
    const int key_slices = shape_.keys / shape_.key_slice();
    const int group = arguments.group();
    // The norms need whole rows. Otherwise slices share a block only if it would be too short.
    arguments.key_slices = arguments.normalize || group == 1 ? key_slices : 1;
    const std::int64_t blocks = records(arguments) / group * (key_slices / arguments.key_slices);
    arguments.divides_groups =
        shape_.may_divide_groups() && group > 1 && blocks > 0 && blocks < kBlocksAtOnce;
    if (!arguments.divides_groups) {
      launcher.launch(key_gradients_, {blocks}, &arguments);
      return;
    }

    const Launcher::Scope scope(launcher);
    const channelwise::Sequences& all = arguments.sequences;
    const Dims row{all.length, arguments.heads, arguments.key_width};
    const auto replace_with_terms = [&](Operand& gradient) {
      if (gradient.data == nullptr) return gradient;
      const std::int64_t count = all.rows * element_count(row);
      float* const terms = floats(launcher, count);
      // No block writes the tokens that are in no sequence.
      if (all.offsets != nullptr) launcher.fill(terms, 0, count * size_of(DType::f32));
      return std::exchange(gradient, channelwise::dense_operand(terms, DType::f32, row));
    };
    const Operand grad_q = replace_with_terms(arguments.grad_q);
    const Operand grad_k = replace_with_terms(arguments.grad_k);
    launcher.launch(key_gradients_, {blocks * group}, &arguments);
    const auto sum = [&](const Operand& terms, const Operand& to) {
      if (to.data == nullptr) return;
      const std::array<kernels::SumAxis, 5> axes{
          {{arguments.key_width, 1, to.strides[3]},
           {group, terms.strides[2], 0},
           {arguments.key_heads, group * terms.strides[2], to.strides[2]},
           {all.length, terms.strides[1], to.strides[1]},
           {all.rows, terms.strides[0], to.strides[0]}}};
      StridedSum{sum_, DeviceKind::cuda, DType::f32}.issue(launcher, terms.data, to.data, axes);
    };
    sum(arguments.grad_q, grad_q);
    sum(arguments.grad_k, grad_k);
  }

  void issue_gradients(const Operands& operands, ChunkArguments& arguments, bool of_gates,
                       Launcher& launcher) const {
    const std::int64_t count = records(arguments);
    const int key_slices = shape_.keys / shape_.key_slice();
    arguments.skip_width =
        operands.grad_skip.strides[1] != 0 ? arguments.value_width : arguments.value_slices();
    const std::int64_t skip_terms = std::int64_t{shape_.warps()} * arguments.skip_width;
    if (of_gates)
      arguments.terms = floats(launcher, count * key_slices * term_arrays(shape_) * shape_.chunk);
    if (operands.grad_skip.data != nullptr) {
      arguments.skip_terms = floats(launcher, count * skip_terms);
      clear_spare_slots(arguments, arguments.skip_terms, skip_terms, launcher);
    }
    if (is_any_given(
            {operands.grad_constant_decay, operands.grad_rates, operands.grad_step_bias})) {
      arguments.gate_terms = floats(launcher, count * 2);
      clear_spare_slots(arguments, arguments.gate_terms, 2, launcher);
    }
    issue_key_gradients(arguments, launcher);
    if (of_gates) launcher.launch(gate_gradients_, {count}, &arguments);

    const auto sum = [&](const Operand& to, const float* terms, std::int64_t each,
                         kernels::SumAxis inner, kernels::SumAxis outer = {1, 0, 0}) {
      if (to.data == nullptr) return;
      const Launcher::Scope scope(launcher);
      const kernels::SumAxis heads{arguments.heads, each, to.strides[0]};
      const kernels::SumAxis chunks{arguments.chunks.slots, each * arguments.heads, 0};
      StridedSum{sum_, DeviceKind::cuda, bucket_.dtype(), false, to.wide}.issue(
          launcher, terms, to.data, std::array{inner, outer, heads, chunks});
    };
    sum(operands.grad_skip, arguments.skip_terms, skip_terms,
        {arguments.skip_width, 1, operands.grad_skip.strides[1]},
        {shape_.warps(), arguments.skip_width, 0});
    sum(operands.grad_constant_decay, arguments.gate_terms, 2, {1, 0, 0});
    sum(operands.grad_rates, arguments.gate_terms, 2, {1, 0, 0});
    sum(operands.grad_step_bias, count > 0 ? arguments.gate_terms + 1 : nullptr, 2, {1, 0, 0});
  }

  ChunkProblem bucket_;
  Shape shape_;
  std::int64_t multiprocessors_;
  std::size_t prepare_ = 0;
  std::size_t clear_ = 0;
  Pass forward_;
  Pass reverse_;
  std::size_t key_gradients_ = 0;
  std::size_t gate_gradients_ = 0;
  std::size_t sum_ = 0;
};

}  // namespace

std::unique_ptr<const Plan> plan(const ChunkProblem& bucket, const Config& config,
                                 const Target& target) {
  return std::make_unique<ChunkPlan>(bucket, config, target);
}

}  // namespace structjit::ops::linear_attention::cuda
