#include "runtime/ops/scan/associative/schema.hpp"
#include "runtime/ops/scan/binder.hpp"

namespace structjit::ops::scan::associative {
namespace {

using namespace parameters;
using kernels::kMostScanValues;
using kernels::ScanOperand;

constexpr Parameter later_input(std::string_view name) {
  return input(name).optional().shaped_like("x0").gradient();
}
constexpr Parameter result(std::string_view name, std::string_view of) {
  return output(name).shaped_like("x0").may_be(of).gradient();
}

constexpr std::array kParameters{input("x0").gradient(),
                                 later_input("x1"),
                                 later_input("x2"),
                                 later_input("x3"),
                                 function("combine").gradient(),
                                 result("y0", "x0"),
                                 result("y1", "x1").optional(),
                                 result("y2", "x2").optional(),
                                 result("y3", "x3").optional(),
                                 flag("reverse").by_default(false),
                                 kAxis};
using Arguments = Args<kParameters>;

/// The tensors of one value of the elements.
struct Value {
  const Argument& x;
  const Argument& output;
  const Argument& grad_y;
};

Value value_of(const Call& call, std::size_t number) {
  const std::size_t x = Arguments::slot("x0") + number;
  const std::size_t y = Arguments::slot("y0") + number;
  if (!call.function().is_backward) return {call.tensor(x), call.tensor(y), kAbsent};
  return {call.tensor(x), call.tensor(x + kParameters.size()), call.tensor(y + kParameters.size())};
}

int count_values(const Call& call) {
  int count = 0;
  for (int number = 0; number < kMostScanValues; ++number) {
    const auto [x, output, grad_y] = value_of(call, number);
    if (const Argument& other = output ? output : grad_y; other && !x)
      fail(ErrorCode::invalid_argument, other.name, " is given, but x", number, " is not");
    if (!x) continue;
    if (number != count++)
      fail(ErrorCode::invalid_argument, x.name, " is given, but x", number - 1, " is not");
    if (!output && !call.function().is_backward)
      fail(ErrorCode::invalid_argument, x.name, " is given, but y", number, " is not");
  }
  return count;
}

/// Whether every row is whole packs of 16 bytes.
bool is_packable(const Argument& tensor, const ScanOperand& operand, const ScanCall& call) {
  if (!tensor) return true;
  std::int64_t bits = call.arguments.length;
  for (const std::int64_t stride : operand.strides) bits |= stride;
  return reinterpret_cast<std::uintptr_t>(tensor.data) % 16 == 0 &&
         bits % call.problem.pack() == 0 && operand.time_stride == (call.problem.reverse ? -1 : 1);
}

void run(const Call& call) {
  const ScanCall own = describe(call);
  if (call.writes()) execute(call.stream(), kScan.erase(own.problem), &own);
}

}  // namespace

ScanCall describe(const Call& call) {
  const Arguments args(call);
  const Argument& first = args["x0"];
  const int axis = check_axis(args.get<int>("axis"), first);
  ScanCall own;
  auto& [problem, arguments, combine] = own;
  problem.dtype = call.dtype();
  problem.element = static_cast<Element>(count_values(call) - 1);
  problem.backward = args.is_backward();
  problem.reverse = args.get<bool>("reverse");
  common::bind_function(call, Arguments::slot("combine"), combine);
  problem.combine = combine.code;
  arguments.captures = combine.captures;

  arguments.length = first.extent(axis);
  arguments.sequences = arguments.extents[0] = 1;
  const auto for_each_operand = [&](const auto& visit) {
    for (int number = 0; number < own.problem.values(); ++number) {
      const Value value = value_of(call, number);
      visit(value.x, own.arguments.x[number]);
      visit(value.output, own.arguments.output[number]);
      visit(value.grad_y, own.arguments.grad_y[number]);
    }
  };
  Binder binder(*first.shape, axis, arguments);
  for_each_operand([&](const Argument& tensor, ScanOperand& operand) {
    binder.bind(tensor, operand, own.problem.reverse);
  });
  // An input may be broadcast, so an output tells the order of the axes better.
  const Argument& output = value_of(call, 0).output;
  for (const std::int64_t other : batch_axes(output ? output : first, axis))
    binder.add_batch_axis(static_cast<int>(other));

  const ScanOperand& leader = output ? arguments.output[0] : arguments.x[0];
  const bool time_last =
      arguments.axes == 0 ||
      (arguments.length > 1 && std::abs(leader.time_stride) < std::abs(leader.strides[0]));
  arguments.axes = std::max(arguments.axes, 1);
  problem.layout = time_last ? Layout::time_last : Layout::channels_last;
  problem.nested = arguments.axes > problem.usual_axes();
  problem.sequences = arguments.sequences;
  problem.length = arguments.length;
  problem.channels = time_last ? 1 : arguments.extents[0];
  for_each_operand([&](const Argument& tensor, const ScanOperand& operand) {
    own.problem.unaligned |= time_last && !is_packable(tensor, operand, own);
  });
  return own;
}

constexpr Schema kSchema{"associative_scan", kReals, kParameters, run};

}  // namespace structjit::ops::scan::associative
