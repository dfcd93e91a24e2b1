#include <algorithm>

#include "runtime/engine/call.hpp"
#include "runtime/ops/selective_scan/schema.hpp"

namespace structjit::ops::selective_scan {
namespace {

using namespace parameters;
using channelwise::Operand;
using channelwise::operand_of;
using channelwise::with_axis;

constexpr Parameter floats(std::string_view name) { return input(name).of(Holds::float32); }

constexpr std::array kParameters{
    input("u").gradient(),
    input("delta").shaped_like("u").gradient(),
    floats("A").gradient(),
    input("B").gradient(),
    input("C").shaped_like("B").gradient(),
    floats("D").optional().gradient(),
    input("z").shaped_like("u").optional().gradient(),
    floats("delta_bias").optional().gradient(),
    floats("initial").optional().gradient(),
    indices("offsets").optional(),
    output("y").shaped_like("u").gradient(),
    output("final_state").of(Holds::float32).optional().may_be("initial").loose_gradient(),
    flag("delta_softplus").by_default(false)};

constexpr std::array kStepParameters{in_place("state").of(Holds::data_or_wide),
                                     input("u"),
                                     input("delta").shaped_like("u"),
                                     floats("A"),
                                     input("B"),
                                     input("C").shaped_like("B"),
                                     floats("D").optional(),
                                     input("z").shaped_like("u").optional(),
                                     floats("delta_bias").optional(),
                                     indices("slots").optional(),
                                     output("y").shaped_like("u"),
                                     flag("delta_softplus").by_default(false)};

/// Data of a step call has no axis of time, and B and C may have none of groups.
struct Layout {
  bool has_time;
  bool has_groups;

  [[nodiscard]] Operand data(const Argument& tensor) const {
    return has_time ? operand_of(tensor) : with_axis(operand_of(tensor), 1);
  }
  [[nodiscard]] Operand projection(const Argument& tensor) const {
    return has_groups ? data(tensor) : with_axis(data(tensor), 2);
  }
};

/// Checks and takes the inputs that both calls have.
template <const auto& kOwn>
Layout read_inputs(const Args<kOwn>& args, Arguments& arguments) {
  const Argument& u = args["u"];
  const Argument& b = args["B"];
  const std::int64_t channels = u.extent(-1);
  channelwise::check_rank(args["A"], 2, 2, "[channels, states]");
  const std::int64_t states = args["A"].extent(1);
  check_shape(args["A"], {channels, states}, "a row for each channel of u");
  if (states < 1 || states > kernels::selective_scan::kMostStates) {
    fail(ErrorCode::invalid_argument, "A has ", states,
         " states for each channel, but must have from 1 to ",
         kernels::selective_scan::kMostStates);
  }
  check_shape(args["D"], {channels}, "one for each channel of u");
  check_shape(args["delta_bias"], {channels}, "one for each channel of u");

  const Layout layout{u.rank() == 3, b.rank() > u.rank()};
  const std::int64_t groups = layout.has_groups ? b.extent(-2) : 1;
  Dims shape = with_extent(u, u.rank() - 1, layout.has_groups ? groups : states);
  if (layout.has_groups) shape.push_back(states);
  check_shape(b, shape, "that of u, with [states] or [groups, states] in place of the channels");
  if (groups == 0 || channels % groups != 0) {
    fail(ErrorCode::invalid_argument, "B has ", groups, " groups, which must divide the ", channels,
         " channels of u");
  }

  arguments.groups = groups;
  arguments.group_channels = channels / groups;
  arguments.states = states;
  arguments.softplus = args.template get<bool>("delta_softplus");
  arguments.u = layout.data(u);
  arguments.delta = layout.data(args["delta"]);
  arguments.a = operand_of(args["A"]);
  arguments.b = layout.projection(b);
  arguments.c = layout.projection(args["C"]);
  arguments.d = operand_of(args["D"]);
  arguments.z = layout.data(args["z"]);
  arguments.delta_bias = operand_of(args["delta_bias"]);
  return layout;
}

void issue(const Call& call, const Argument& u, const Operands& operands) {
  if (!call.writes()) return;
  const bool is_on_gpu = call.stream().device().kind == DeviceKind::cuda;
  const ScanProblem problem{
      channelwise::data_type_of(call.dtype()),
      call.function().is_backward,
      channelwise::is_time_last(operands.arguments.u),
      is_on_gpu && splits_time(operands.arguments),
      round_up(operands.arguments.states, kernels::selective_scan::kRoundStates),
      element_count(*u.shape)};
  execute(call.stream(), kSelectiveScan.erase(problem), &operands);
}

void run(const Call& call) {
  const Args<kParameters> args(call);
  const Argument& u = args["u"];
  channelwise::check_rank(u, 3, 3, "[batch, time, channels]");
  Operands operands{};
  Arguments& arguments = operands.arguments;
  const Layout layout = read_inputs(args, arguments);
  arguments.sequences = channelwise::sequences_of(u, args["offsets"]);
  for (const Argument* state :
       {&args["initial"], &args["final_state"], &args["grad_final_state"]}) {
    check_shape(*state, {arguments.sequences.count, u.extent(2), arguments.states},
                "[sequences, channels, states]");
  }
  const bool backward = args.is_backward();
  arguments.initial = operand_of(args["initial"]);
  arguments.result = operand_of(backward ? args["grad_u"] : args["y"]);
  arguments.result_state = operand_of(backward ? args["grad_initial"] : args["final_state"]);
  arguments.grad_y = operand_of(args["grad_y"]);
  arguments.grad_final = operand_of(args["grad_final_state"]);
  arguments.grad_delta = operand_of(args["grad_delta"]);
  arguments.grad_z = operand_of(args["grad_z"]);
  operands.grad_a = operand_of(args["grad_A"]);
  operands.grad_b = layout.projection(args["grad_B"]);
  operands.grad_c = layout.projection(args["grad_C"]);
  operands.grad_d = operand_of(args["grad_D"]);
  operands.grad_delta_bias = operand_of(args["grad_delta_bias"]);
  issue(call, u, operands);
}

void run_step(const Call& call) {
  const Args<kStepParameters> args(call);
  const Argument& u = args["u"];
  const Argument& state = args["state"];
  channelwise::check_rank(u, 2, 2, "[batch, channels]");
  channelwise::check_rank(state, 3, 3, "[slots, channels, states]");
  Operands operands{};
  Arguments& arguments = operands.arguments;
  const Layout layout = read_inputs(args, arguments);
  check_shape(state, {state.extent(0), u.extent(1), arguments.states}, "[slots, channels, states]");
  arguments.sequences = channelwise::steps_of(u, 1, state, args["slots"]);
  arguments.initial = arguments.result_state = operand_of(state);
  arguments.result = layout.data(args["y"]);
  issue(call, u, operands);
}

/// Of u, delta and y, or of those and two gradients.
double bytes_moved(const ScanProblem& problem) {
  return static_cast<double>(problem.elements) * (problem.backward ? 5 : 3) *
         size_of(problem.dtype());
}

Problem fallback(const Problem& bucket) {
  const Problem whole = channelwise::fallback_clearing(bucket, "split");
  return whole != bucket ? whole : channelwise::fallback(bucket);
}

constexpr Schema kSchema{"selective_scan", kSingleOrHalf, kParameters, run};
constexpr Schema kStepSchema{"selective_scan_step", kSingleOrHalf, kStepParameters, run_step};

}  // namespace

constexpr OperationOf<ScanProblem, kScanFields> kSelectiveScan{{
    .name = "selective_scan",
    .cuda = {candidates, plan},
    .cpu = {candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .fallback = fallback,
}};

extern constinit const Family kFamily{{&kSelectiveScan}, {&kSchema, &kStepSchema}};

}  // namespace structjit::ops::selective_scan
