#include <algorithm>
#include <cmath>
#include <limits>

#include "runtime/engine/call.hpp"
#include "runtime/ops/linear_attention/schema.hpp"

namespace structjit::ops::linear_attention {
namespace {

using namespace parameters;
using channelwise::check_rank;
using channelwise::operand_of;
using channelwise::with_axis;
using kernels::linear_attention::kMostWidth;
using kernels::linear_attention::kPackBytes;
using kernels::linear_attention::kWidthStep;

constexpr Parameter floats(std::string_view name) { return input(name).of(Holds::float32); }
constexpr Parameter gate(std::string_view name) { return input(name).of(Holds::data_or_wide); }

constexpr std::array kAttentionInputs{input("q"), input("k").shaped_like("q"), input("v"),
                                      gate("log_decay").optional(), gate("beta").optional()};
constexpr std::array kAttentionOptions{flag("delta").by_default(false), real("scale").optional(),
                                       flag("normalize_qk").by_default(false)};

constexpr std::array kSsdInputs{input("x"),
                                gate("dt"),
                                floats("A"),
                                input("B"),
                                input("C").shaped_like("B"),
                                floats("D").optional(),
                                input("z").shaped_like("x").optional(),
                                floats("dt_bias").optional()};
constexpr std::array kSsdOptions{flag("dt_softplus").by_default(false),
                                 real("dt_min").by_default(0.0), real("dt_max").optional()};

constexpr auto chunked(auto inputs, std::string_view values, const auto& options) {
  for (Parameter& own : inputs) own = own.gradient();
  const std::array others{floats("initial").optional().gradient(), indices("offsets").optional(),
                          output("y").shaped_like(values).gradient(),
                          output("final_state").of(Holds::float32).optional().loose_gradient()};
  return joined(joined(inputs, others), options);
}

constexpr auto stepped(const auto& inputs, std::string_view values, const auto& options) {
  const std::array pool{in_place("state").of(Holds::data_or_wide)};
  const std::array others{indices("slots").optional(), output("y").shaped_like(values)};
  return joined(joined(joined(pool, inputs), others), options);
}

constexpr auto kAttention = chunked(kAttentionInputs, "v", kAttentionOptions);
constexpr auto kAttentionStep = stepped(kAttentionInputs, "v", kAttentionOptions);
constexpr auto kSsd = chunked(kSsdInputs, "x", kSsdOptions);
constexpr auto kSsdStep = stepped(kSsdInputs, "x", kSsdOptions);

void check_width(const Argument& tensor) {
  const std::int64_t width = tensor.extent(-1);
  if (width >= kWidthStep && width <= kMostWidth && width % kWidthStep == 0) return;
  fail(ErrorCode::invalid_argument, tensor.name, " has a width of ", width,
       ", but widths must be multiples of ", kWidthStep, " from ", kWidthStep, " to ", kMostWidth);
}

/// Turns tensors into Operands. A step call's have no axis of time.
struct Layout {
  const Argument& keys;
  const Argument& values;
  bool has_time;
  bool keys_last;  ///< States are [sequences, heads, V, K], as Mamba-2 has them.

  [[nodiscard]] std::string_view axes_of(const Argument& tensor) const {
    if (keys_last && &tensor == &keys)
      return has_time ? "[batch, time, groups, width]" : "[batch, groups, width]";
    return has_time ? "[batch, time, heads, width]" : "[batch, heads, width]";
  }

  void read_extents(Arguments& arguments) const {
    const int rank = has_time ? 4 : 3;
    for (const Argument* own : {&values, &keys}) {
      check_rank(*own, rank, rank, axes_of(*own));
      check_width(*own);
    }
    const std::int64_t heads = values.extent(-2);
    const std::int64_t key_heads = keys.extent(-2);
    Dims shape = with_extent(values, rank - 2, key_heads);
    shape[rank - 1] = keys.extent(-1);
    check_shape(keys, shape, has_time ? "the batch and time of the values" : "the values' batch");
    if (heads < 1 || heads > std::numeric_limits<int>::max()) {
      fail(ErrorCode::invalid_argument, values.name, " has ", heads,
           " heads, but must have from 1 to ", std::numeric_limits<int>::max());
    }
    if (key_heads == 0 || heads % key_heads != 0) {
      fail(ErrorCode::invalid_argument, keys.name, " has ", key_heads,
           keys_last ? " groups" : " heads", ", which must divide the ", heads, " heads of ",
           values.name);
    }
    arguments.key_heads = static_cast<int>(key_heads);
    arguments.heads = static_cast<int>(heads);
    arguments.key_width = static_cast<int>(keys.extent(-1));
    arguments.value_width = static_cast<int>(values.extent(-1));
  }

  [[nodiscard]] Dims gate_shape() const {
    if (has_time) return {values.extent(0), values.extent(1), values.extent(2)};
    return {values.extent(0), values.extent(1)};
  }

  [[nodiscard]] Operand gate(const Argument& tensor) const {
    return has_time ? operand_of(tensor) : with_axis(operand_of(tensor), 1);
  }

  /// A tensor with a width. A GPU's chunk kernels move its rows 16 bytes at a time.
  [[nodiscard]] Operand rows(const Argument& tensor) const {
    Operand operand = gate(tensor);
    if (!has_time || !tensor || tensor.device.kind != DeviceKind::cuda) return operand;
    const Dims dense = contiguous_strides(*tensor.shape);
    bool fits = reinterpret_cast<std::uintptr_t>(tensor.data) % kPackBytes == 0;
    for (int axis = 0; axis < kernels::kAxes; ++axis) {
      kernels::i64& stride = operand.strides[axis];
      if (tensor.extent(axis) == 1) stride = dense[axis];
      fits &= axis == kernels::kAxes - 1
                  ? stride == 1
                  : stride >= 0 && stride * size_of(tensor.dtype) % kPackBytes == 0;
    }
    if (fits || !tensor.has_elements()) return operand;
    fail(ErrorCode::unsupported_layout, "the rows of ", tensor.name,
         " must be contiguous, and start at multiples of ", kPackBytes, " bytes");
  }

  [[nodiscard]] Operand state(const Argument& tensor, std::int64_t count) const {
    Dims shape{count, values.extent(-2), keys.extent(-1), values.extent(-1)};
    if (keys_last) std::swap(shape[2], shape[3]);
    check_shape(tensor, shape,
                keys_last ? "a state of [heads, width of x, width of B] for each sequence"
                          : "a state of [value heads, width of k, width of v] for each sequence");
    Operand operand = operand_of(tensor);
    if (keys_last) std::swap(operand.strides[2], operand.strides[3]);
    return operand;
  }
};

template <const auto& kOwn>
Decay read_attention(const Args<kOwn>& args, const Layout& layout, Arguments& arguments) {
  layout.read_extents(arguments);
  check_shape(args["beta"], layout.gate_shape(), "that of v without its width");
  arguments.scale = static_cast<float>(
      args.template find<double>("scale").value_or(1 / std::sqrt(arguments.key_width)));
  if (!std::isfinite(arguments.scale))
    fail(ErrorCode::invalid_argument, "scale is ", arguments.scale, ", but must be finite");
  arguments.normalize = args.template get<bool>("normalize_qk");
  arguments.q = layout.rows(args["q"]);
  arguments.k = layout.rows(args["k"]);
  arguments.v = layout.rows(args["v"]);
  arguments.beta = layout.gate(args["beta"]);

  const Argument& log_decay = args["log_decay"];
  if (!log_decay) return Decay::head;
  const int rank = layout.values.rank();
  const Dims constant{arguments.heads};
  const Dims by_head = layout.gate_shape();
  const Dims by_channel = with_extent(layout.values, rank - 1, arguments.key_width);
  if (*log_decay.shape == by_channel) {
    arguments.log_decay = layout.rows(log_decay);
    return Decay::channel;
  }
  if (*log_decay.shape == by_head) {
    arguments.log_decay = layout.gate(log_decay);
  } else if (*log_decay.shape == constant) {
    arguments.log_decay = with_axis(with_axis(operand_of(log_decay), 0), 0);
  } else {
    fail(ErrorCode::invalid_argument, "log_decay has shape ", *log_decay.shape, ", but needs ",
         constant, " for each value head, ", by_head, " for each token too, or ", by_channel,
         " for each key channel too");
  }
  return Decay::head;
}

template <const auto& kOwn>
void read_ssd(const Args<kOwn>& args, const Layout& layout, Arguments& arguments) {
  layout.read_extents(arguments);
  check_shape(args["dt"], layout.gate_shape(), "that of x without its width");
  check_shape(args["A"], {arguments.heads}, "one for each head of x");
  check_shape(args["dt_bias"], {arguments.heads}, "one for each head of x");
  const Argument& skip = args["D"];
  check_shape(skip,
              skip && skip.rank() > 1 ? Dims{arguments.heads, arguments.value_width}
                                      : Dims{arguments.heads},
              "one for each head of x, or for each channel of each head");
  const auto least = args.template get<double>("dt_min");
  const double most = args.template find<double>("dt_max").value_or(HUGE_VAL);
  if (std::isunordered(least, most) || least > most) {
    fail(ErrorCode::invalid_argument, "the limits of dt are ", least, " and ", most,
         ", but the first must not exceed the second");
  }
  arguments.scale = 1;
  arguments.q = layout.rows(args["C"]);
  arguments.k = layout.rows(args["B"]);
  arguments.v = layout.rows(args["x"]);
  arguments.z = layout.rows(args["z"]);
  arguments.beta = layout.gate(args["dt"]);
  arguments.skip = operand_of(skip);
  arguments.step_size = {operand_of(args["A"]), operand_of(args["dt_bias"]),
                         args.template get<bool>("dt_softplus"), static_cast<float>(least),
                         static_cast<float>(most)};
}

/// The mean. But short chunks are only for a batch whose every sequence is short, or a packed
/// sequence's bits would depend on its neighbours' lengths.
std::int64_t typical_length(const channelwise::Sequences& all) {
  const std::int64_t mean = ceil_div(all.rows * all.length, std::max<std::int64_t>(all.count, 1));
  return std::max(mean, std::min<std::int64_t>(all.length, 2 * cuda::kShortestChunk));
}

/// Takes the tensors that both chunked calls have, and executes either pass.
template <const auto& kOwn>
void issue_chunks(const Call& call, const Layout& layout, Decay decay, bool delta,
                  Operands& operands) {
  const Args<kOwn> args(call);
  Arguments& arguments = operands.arguments;
  const channelwise::Sequences& sequences = arguments.sequences =
      channelwise::sequences_of(layout.values, args["offsets"]);
  arguments.initial = layout.state(args["initial"], sequences.count);
  arguments.final_state = layout.state(args["final_state"], sequences.count);
  arguments.grad_initial = layout.state(args["grad_initial"], sequences.count);
  arguments.grad_final = layout.state(args["grad_final_state"], sequences.count);
  arguments.y = layout.rows(args["y"]);
  arguments.grad_y = layout.rows(args["grad_y"]);
  if (!call.writes()) return;
  const bool is_on_gpu = call.stream().device().kind == DeviceKind::cuda;
  const ChunkProblem problem{channelwise::data_type_of(call.dtype()),
                             args.is_backward(),
                             decay,
                             delta,
                             is_on_gpu && arguments.z.data != nullptr,
                             is_on_gpu && cuda::splits_time(arguments),
                             arguments.key_width,
                             arguments.value_width,
                             sequences.count * arguments.heads,
                             typical_length(sequences)};
  execute(call.stream(), kLinearAttention.erase(problem), &operands);
}

template <const auto& kOwn>
void issue_step(const Call& call, const Layout& layout, StepArguments& arguments) {
  const Args<kOwn> args(call);
  const Argument& state = args["state"];
  check_rank(state, 4, 4, "[slots, heads] and the two widths");
  const Operand pool = layout.state(state, state.extent(0));
  arguments.sequences = channelwise::steps_of(layout.values, 1, state, args["slots"]);
  arguments.initial = arguments.final_state = pool;
  arguments.y = layout.rows(args["y"]);
  if (!args["y"].has_elements()) return;

  const bool keys_last = pool.strides[2] == 1;
  const int pack = kPackBytes / size_of(state.dtype);
  const bool in_packs =
      reinterpret_cast<std::uintptr_t>(pool.data) % kPackBytes == 0 &&
      (keys_last || pool.strides[3] == 1) && pool.strides[keys_last ? 3 : 2] % pack == 0 &&
      broadcast_stride(state, 0, 4) % pack == 0 && broadcast_stride(state, 1, 4) % pack == 0;
  const StepProblem problem{channelwise::data_type_of(call.dtype()),
                            pool.wide,
                            keys_last,
                            !in_packs,
                            arguments.key_width,
                            arguments.value_width,
                            arguments.sequences.count * arguments.heads};
  execute(call.stream(), kStep.erase(problem), &arguments);
}

void run_attention(const Call& call) {
  const Args<kAttention> args(call);
  const Layout layout{args["k"], args["v"], true, false};
  Operands operands{};
  Arguments& arguments = operands.arguments;
  const Decay decay = read_attention(args, layout, arguments);
  arguments.grad_q = layout.rows(args["grad_q"]);
  arguments.grad_k = layout.rows(args["grad_k"]);
  arguments.grad_v = layout.rows(args["grad_v"]);
  arguments.grad_beta = layout.gate(args["grad_beta"]);
  const Argument& grad_decay = args["grad_log_decay"];
  if (decay == Decay::channel) {
    arguments.grad_log_decay = layout.rows(grad_decay);
  } else if (grad_decay && grad_decay.rank() == 1) {
    operands.grad_constant_decay = operand_of(grad_decay);
  } else {
    arguments.grad_log_decay = layout.gate(grad_decay);
  }
  issue_chunks<kAttention>(call, layout, decay, args.get<bool>("delta"), operands);
}

void run_ssd(const Call& call) {
  const Args<kSsd> args(call);
  const Layout layout{args["B"], args["x"], true, true};
  Operands operands{};
  Arguments& arguments = operands.arguments;
  read_ssd(args, layout, arguments);
  arguments.grad_q = layout.rows(args["grad_C"]);
  arguments.grad_k = layout.rows(args["grad_B"]);
  arguments.grad_v = layout.rows(args["grad_x"]);
  arguments.grad_z = layout.rows(args["grad_z"]);
  arguments.grad_beta = layout.gate(args["grad_dt"]);
  operands.grad_rates = operand_of(args["grad_A"]);
  operands.grad_step_bias = operand_of(args["grad_dt_bias"]);
  operands.grad_skip = operand_of(args["grad_D"]);
  issue_chunks<kSsd>(call, layout, Decay::head, false, operands);
}

void run_attention_step(const Call& call) {
  const Args<kAttentionStep> args(call);
  const Layout layout{args["k"], args["v"], false, false};
  StepArguments arguments{};
  read_attention(args, layout, arguments);
  arguments.delta = args.get<bool>("delta");
  issue_step<kAttentionStep>(call, layout, arguments);
}

void run_ssd_step(const Call& call) {
  const Args<kSsdStep> args(call);
  const Layout layout{args["B"], args["x"], false, true};
  StepArguments arguments{};
  read_ssd(args, layout, arguments);
  issue_step<kSsdStep>(call, layout, arguments);
}

/// Of q, k, v, y and a decay for each channel, and in the backward pass of their gradients.
double bytes_moved(const ChunkProblem& problem) {
  const std::int64_t inputs =
      (problem.decay == Decay::channel ? 3 : 2) * problem.key_dim + problem.value_dim;
  return static_cast<double>(problem.heads) * static_cast<double>(problem.length) *
         static_cast<double>(inputs * (problem.backward ? 2 : 1) + problem.value_dim) *
         size_of(problem.dtype());
}

double bytes_moved(const StepProblem& problem) {
  return 2.0 * static_cast<double>(problem.heads) * static_cast<double>(problem.key_dim) *
         static_cast<double>(problem.value_dim) * size_of(problem.state_dtype());
}

Problem chunk_fallback(const Problem& bucket) {
  return channelwise::fallback_clearing(bucket, "split");
}

Problem step_fallback(const Problem& bucket) {
  return channelwise::fallback_clearing(bucket, "keys_last");
}

constexpr Schema kAttentionSchema{"linear_attention", kSingleOrHalf, kAttention, run_attention};
constexpr Schema kAttentionStepSchema{"linear_attention_step", kSingleOrHalf, kAttentionStep,
                                      run_attention_step};
constexpr Schema kSsdSchema{"ssd", kSingleOrHalf, kSsd, run_ssd};
constexpr Schema kSsdStepSchema{"ssd_step", kSingleOrHalf, kSsdStep, run_ssd_step};

}  // namespace

constexpr OperationOf<ChunkProblem, kChunkFields> kLinearAttention{{
    .name = "linear_attention",
    .cuda = {cuda::candidates, cuda::plan},
    .cpu = {cpu::candidates, cpu::plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .fallback = chunk_fallback,
}};

constexpr OperationOf<StepProblem, kStepFields> kStep{{
    .name = "linear_attention_step",
    .cuda = {step::candidates, step::plan},
    .cpu = {step::candidates, step::plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .fallback = step_fallback,
}};

extern constinit const Family kFamily{
    {&kLinearAttention, &kStep},
    {&kAttentionSchema, &kAttentionStepSchema, &kSsdSchema, &kSsdStepSchema}};

}  // namespace structjit::ops::linear_attention
