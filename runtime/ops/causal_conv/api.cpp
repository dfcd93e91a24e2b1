#include "runtime/engine/call.hpp"
#include "runtime/ops/causal_conv/schema.hpp"

namespace structjit::ops::causal_conv {
namespace {

using namespace parameters;
using channelwise::Operand;
using channelwise::operand_of;

constexpr std::array<std::string_view, 2> kActivations{"none", "silu"};

constexpr std::array kParameters{
    input("x").required_gradient(),
    input("weight").of(Holds::data_or_wide).gradient(),
    input("bias").of(Holds::data_or_wide).optional().gradient(),
    input("initial").of(Holds::data_or_wide).optional().gradient(),
    indices("offsets").optional(),
    output("y").shaped_like("x").gradient(),
    output("final_state").of(Holds::data_or_wide).optional().may_be("initial").loose_gradient(),
    choice("activation", kActivations)};

constexpr std::array kStepParameters{in_place("state").of(Holds::data_or_wide),
                                     input("x"),
                                     input("weight").of(Holds::data_or_wide),
                                     input("bias").of(Holds::data_or_wide).optional(),
                                     indices("slots").optional(),
                                     output("y").shaped_like("x"),
                                     choice("activation", kActivations)};

/// Returns the number of taps.
std::int64_t check_filter(const Argument& x, const Argument& weight, const Argument& bias) {
  channelwise::check_rank(weight, 2, 2, "[channels, taps]");
  const std::int64_t taps = weight.extent(1);
  check_shape(weight, {x.extent(-1), taps}, "a row for each channel of x");
  check_shape(bias, {x.extent(-1)}, "one for each channel of x");
  if (taps < 1 || taps > kernels::causal_conv::kMostTaps) {
    fail(ErrorCode::invalid_argument, "weight has ", taps, " taps, but must have from 1 to ",
         kernels::causal_conv::kMostTaps, "; fftconv takes longer filters");
  }
  return taps;
}

bool moves_in_packs(const Operand& data, DType dtype) {
  const std::int64_t first = reinterpret_cast<std::intptr_t>(data.data) / size_of(dtype);
  return data.data == nullptr ||
         (data.strides[2] == 1 && (first | data.strides[0] | data.strides[1]) % kPack == 0);
}

void run(const Call& call) {
  const Args<kParameters> args(call);
  const Argument& x = args["x"];
  channelwise::check_rank(x, 3, 3, "[batch, time, channels]");
  const std::int64_t taps = check_filter(x, args["weight"], args["bias"]);
  Operands operands{};
  Arguments& arguments = operands.arguments;
  arguments.sequences = channelwise::sequences_of(x, args["offsets"]);
  arguments.channels = x.extent(2);
  arguments.history = taps - 1;
  for (const Argument* state :
       {&args["initial"], &args["final_state"], &args["grad_final_state"]}) {
    check_shape(*state, {arguments.sequences.count, taps - 1, arguments.channels},
                "[sequences, taps - 1, channels]");
  }
  if (!call.writes()) return;

  const bool backward = args.is_backward();
  arguments.x = operand_of(x);
  arguments.weight = operand_of(args["weight"]);
  arguments.bias = operand_of(args["bias"]);
  arguments.initial = operand_of(args["initial"]);
  arguments.result = operand_of(backward ? args["grad_x"] : args["y"]);
  arguments.result_state = operand_of(backward ? args["grad_initial"] : args["final_state"]);
  arguments.grad_y = operand_of(args["grad_y"]);
  arguments.grad_final = operand_of(args["grad_final_state"]);
  operands.grad_weight = operand_of(args["grad_weight"]);
  operands.grad_bias = operand_of(args["grad_bias"]);

  const DType dtype = call.dtype();
  const bool aligned = arguments.channels % kPack == 0 && moves_in_packs(arguments.x, dtype) &&
                       moves_in_packs(arguments.result, dtype) &&
                       moves_in_packs(arguments.grad_y, dtype);
  const bool is_on_gpu = call.stream().device().kind == DeviceKind::cuda;
  const bool time_last = channelwise::is_time_last(arguments.x) &&
                         (!is_on_gpu || repays_tiles(arguments, dtype, backward));
  const ConvProblem problem{channelwise::data_type_of(dtype),
                            backward ? Pass::backward : Pass::forward,
                            taps,
                            args.get<bool>("activation"),
                            time_last,
                            !aligned,
                            x.extent(0) * x.extent(1),
                            arguments.channels};
  execute(call.stream(), kCausalConv.erase(problem), &operands);
}

void run_step(const Call& call) {
  const Args<kStepParameters> args(call);
  const Argument& x = args["x"];
  const Argument& state = args["state"];
  channelwise::check_rank(x, 2, 3, "[batch, channels] or [batch, time, channels]");
  const std::int64_t taps = check_filter(x, args["weight"], args["bias"]);
  if (state.rank() != 3 || state.extent(1) < taps - 1 || state.extent(2) != x.extent(-1)) {
    fail(ErrorCode::invalid_argument, "state has shape ", *state.shape, ", but needs [slots, ",
         taps - 1, " or more, ", x.extent(-1), "]");
  }
  const bool has_time = x.rank() == 3;
  const auto data = [&](const Argument& tensor) {
    return has_time ? operand_of(tensor) : channelwise::with_axis(operand_of(tensor), 1);
  };
  Operands operands{};
  Arguments& arguments = operands.arguments;
  arguments.sequences = channelwise::steps_of(x, has_time ? x.extent(1) : 1, state, args["slots"]);
  if (!x.has_elements()) return;
  arguments.channels = x.extent(-1);
  arguments.history = state.extent(1);
  arguments.x = data(x);
  arguments.weight = operand_of(args["weight"]);
  arguments.bias = operand_of(args["bias"]);
  arguments.initial = arguments.result_state = operand_of(state);
  arguments.result = data(args["y"]);
  const ConvProblem problem{channelwise::data_type_of(call.dtype()),
                            Pass::step,
                            taps,
                            args.get<bool>("activation"),
                            false,
                            false,
                            x.extent(0) * arguments.sequences.length,
                            arguments.channels};
  execute(call.stream(), kCausalConv.erase(problem), &operands);
}

double bytes_moved(const ConvProblem& problem) {
  // A step call reads and writes the state too.
  const std::int64_t tensors =
      problem.pass == Pass::step ? 2 * problem.taps : 2 + (problem.pass == Pass::backward ? 1 : 0);
  return static_cast<double>(problem.tokens) * static_cast<double>(problem.channels) *
         static_cast<double>(tensors * size_of(problem.dtype()));
}

constexpr Schema kSchema{"causal_conv1d", kSingleOrHalf, kParameters, run};
constexpr Schema kStepSchema{"causal_conv1d_step", kSingleOrHalf, kStepParameters, run_step};

}  // namespace

constexpr OperationOf<ConvProblem, kConvFields> kCausalConv{{
    .name = "causal_conv1d",
    .cuda = {candidates, plan},
    .cpu = {candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .fallback = channelwise::fallback,
}};

extern constinit const Family kFamily{{&kCausalConv}, {&kSchema, &kStepSchema}};

}  // namespace structjit::ops::causal_conv
