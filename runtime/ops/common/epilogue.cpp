#include "runtime/ops/common/epilogue.hpp"

#include <cctype>
#include <limits>
#include <ranges>

#include "kit/epilogue/elementwise_arguments.hpp"
#include "runtime/engine/session.hpp"
#include "runtime/engine/stream_state.hpp"
#include "runtime/ops/common/rows.hpp"
#include "runtime/ops/common/trial_data.hpp"
#include "runtime/ops/common/user_function.hpp"

namespace structjit::ops::common {
namespace {

using namespace parameters;
using kernels::ElementwiseArguments;
using kernels::Matrix;
using Capture = UserCode::Capture;

constexpr KernelSource::Signature kSignature{"epilogue", "Real",
                                             "Real value, const int row, const int column"};

constexpr std::array kParameters{input("value").gradient(), function("epilogue").gradient(),
                                 output("y").shaped_like("value").may_be("value").gradient()};
using Arguments = Args<kParameters>;

kernels::EpilogueArguments arguments_of(const kernels::Captures& captures, std::int64_t rows,
                                        std::int64_t columns) {
  if (std::max(rows, columns) > std::numeric_limits<int>::max()) {
    fail(ErrorCode::invalid_argument, "the result has ", rows, " rows and ", columns,
         " columns, but an epilogue counts each with an int; split the batch");
  }
  return {captures, static_cast<kernels::u32>(rows - 1), static_cast<kernels::u32>(columns - 1)};
}

/// Whether `test` holds for what follows some mention of `name`, up to and with the first closing
/// bracket.
template <class Test>
bool any_indices(std::string_view body, std::string_view name, const Test& test) {
  const auto is_in_word = [&](std::size_t at) {
    return at < body.size() &&
           (body[at] == '_' || std::isalnum(static_cast<unsigned char>(body[at])) != 0);
  };
  for (std::size_t at = body.find(name); at != std::string::npos; at = body.find(name, at + 1)) {
    if (is_in_word(at - 1) || is_in_word(at + name.size())) continue;
    const std::string_view rest = body.substr(at + name.size());
    if (test(rest.substr(0, rest.find_first_of(")]") + 1))) return true;
  }
  return false;
}

/// Whether the code can read `name` nowhere but at the position of its own result. In a block of
/// its own, `row` or `column` might be another variable.
bool is_read_pointwise(const UserCode& code, std::string_view name) {
  for (const std::string_view word : {"if", "for", "while", "switch"})
    if (code.mentions(word) > 0) return false;
  const std::string_view body = code.body();
  for (const std::string_view sign : {"{", "<%", "#", "%:", "\\", "\""})
    if (body.find(sign) != std::string::npos) return false;

  return !any_indices(body, name, [](std::string_view indices) {
    return indices != "(row, column)" && indices != "(row,column)";
  });
}

/// The members of kernels::ColumnReads. A wrong guess costs only speed.
std::array<int, std::size_t{2} * kernels::kMostCapturedTensors> column_reads(const UserCode& code) {
  std::array<int, std::size_t{2} * kernels::kMostCapturedTensors> members{};
  const auto ends_in_column = [](std::string_view indices) {
    return indices.ends_with("column)") || indices.ends_with("column]");
  };
  for (std::size_t number = 0; const Capture& capture : code.captures()) {
    if (capture.kind != Capture::Kind::tensor) continue;
    if (any_indices(code.body(), capture.name, ends_in_column)) members.at(number) = capture.rank;
    members.at(kernels::kMostCapturedTensors + number++) = size_of(capture.dtype);
  }
  return members;
}

/// A bit for each such tensor that has a gradient, by its number among the captured tensors.
unsigned pointwise_tensors(const UserCode& code) {
  unsigned bits = 0;
  for (unsigned bit = 1; const Capture& capture : code.captures()) {
    if (capture.kind != Capture::Kind::tensor) continue;
    if (capture.has_gradient && capture.rank == 2 && is_read_pointwise(code, capture.name))
      bits |= bit;
    bit *= 2;
  }
  return bits;
}

/// The same function, in which only the tensors in `bits` keep their gradients.
const UserCode* with_gradients_of(const UserCode& code, unsigned bits) {
  std::vector<Capture> captures(code.captures().begin(), code.captures().end());
  for (Capture& capture : captures) {
    if (capture.kind != Capture::Kind::tensor) continue;
    capture.has_gradient &= (bits & 1) != 0;
    bits /= 2;
  }
  return &UserCode::of(kSignature.what, captures, code.body());
}

struct Operands {
  Matrix value;
  Matrix result;
  Matrix grad_y;
  BoundFunction function;
};

class ElementwisePlan final : public Plan {
 public:
  ElementwisePlan(const EpilogueProblem& bucket, const Target& target)
      : backward_(bucket.backward),
        pointwise_(bucket.pointwise ? pointwise_tensors(*bucket.epilogue) : 0),
        sums_(bucket.dtype, bucket.repeatable, target) {
    KernelSource source = with_epilogue({}, with_gradients_of(*bucket.epilogue, pointwise_));
    source.type("Data", bucket.dtype)
        .instance("Step", backward_ ? "EpilogueBackward" : "EpilogueForward");
    const UserCode* scattered = with_gradients_of(*bucket.epilogue, ~pointwise_);
    if (backward_) {
      source.function("Scattered", kSignature, has_gradients(scattered) ? scattered : nullptr)
          .number("kPointwise", pointwise_);
      sums_.add_to(source);
    }
    add(source.instantiate("kit/epilogue/elementwise.hpp", "Elementwise",
                           backward_ ? "epilogue_backward" : "epilogue",
                           target.kind == DeviceKind::cuda ? ElementwiseArguments::kThreads : 0));
    if (backward_ && has_gradients(scattered)) round_ = add(sums_.rounding_kernel());
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const Operands*>(operands);
    auto epilogue = arguments_of(call.function.captures, call.value.rows, call.value.columns);
    const auto [arguments, grid] = cut_into_blocks(call);
    if (!backward_) {
      launch(launcher, 0, grid, arguments, &epilogue);
      return;
    }
    kernels::ElementwiseBackwardArguments all{arguments, {}};
    BoundFunction scattered = call.function;
    for (std::size_t number = 0; kernels::RoundSumsArguments & gradient : scattered.gradients) {
      if ((pointwise_ >> number & 1) != 0) all.gradients[number] = std::exchange(gradient, {});
      ++number;
    }
    sums_.clear(scattered, epilogue.captures, launcher);
    launch(launcher, 0, grid, all, &epilogue);
    CaptureSums::round(scattered, epilogue.captures, round_, launcher);
  }

 private:
  static std::pair<ElementwiseArguments, Grid> cut_into_blocks(const Operands& call) {
    constexpr std::int64_t kBlocksPerTask = 8;
    const bool by_columns =
        call.value.columns == 1 || (call.value.row_stride == 1 && call.value.column_stride != 1);
    const auto lines_of = [&](const Matrix& own) { return by_columns ? own.transposed() : own; };
    const Matrix value = lines_of(call.value);
    const std::int64_t width =
        std::min<std::int64_t>(ceil_power_of_two(value.columns), ElementwiseArguments::kThreads);
    const std::int64_t strips = ceil_div(value.columns, width);
    const std::int64_t lines =
        ElementwiseArguments::kThreads / width * ElementwiseArguments::kLines;
    return {{value, lines_of(call.result), lines_of(call.grad_y), by_columns,
             kernels::log2_of(width), static_cast<kernels::u32>(strips)},
            {strips * ceil_div(value.rows, lines), kBlocksPerTask}};
  }

  bool backward_;
  unsigned pointwise_;
  CaptureSums sums_;
  std::size_t round_ = 0;
};

Matrix matrix_of(const Argument& tensor) {
  if (!tensor) return {};
  const kernels::Rows rows = rows_of(tensor);
  return {rows.data, row_count(tensor), rows.size, rows.row_stride, rows.stride};
}

Operands operands_of(const Call& call) {
  const Arguments args(call);
  Operands operands{matrix_of(args["value"]),
                    matrix_of(args.is_backward() ? args["grad_value"] : args["y"]),
                    args.is_backward() ? matrix_of(args["grad_y"]) : Matrix{},
                    {}};
  bind_function(call, Arguments::slot("epilogue"), operands.function);
  return operands;
}

bool is_pointwise(const Operands& call) {
  const unsigned bits = pointwise_tensors(*call.function.code);
  for (std::size_t number = 0; const auto& tensor : call.function.captures.tensors) {
    const bool fits =
        tensor.extents[0] == call.value.rows && tensor.extents[1] == call.value.columns;
    if ((bits >> number++ & 1) != 0 && !fits) return false;
  }
  return bits != 0;
}

/// With no results, each gradient is a sum of no terms, and a capture may be empty too.
void clear_gradients(const Call& call) {
  execute(call.stream(), [&](Launcher& launcher) {
    for (const Call::Tensor& tensor : call.tensors_in(Arguments::slot("grad_epilogue"))) {
      const Argument& own = tensor.argument;
      const std::int64_t count = element_count(*own.shape);
      if (count > 1 && merged_stride(own, own.rank()) != 1)
        fail(ErrorCode::unsupported_layout, own.name, " must be contiguous");
      launcher.fill(const_cast<void*>(own.data), 0, count * size_of(own.dtype));
    }
  });
}

void run(const Call& call) {
  const Arguments args(call);
  if (args["value"].rank() == 0)
    fail(ErrorCode::invalid_argument, "value has shape [], but needs at least one axis");
  if (!call.writes()) return;
  if (!args["value"].has_elements()) {
    clear_gradients(call);
    return;
  }
  const Operands operands = operands_of(call);
  EpilogueProblem problem{call.dtype(), operands.function.code, args.is_backward()};
  if (has_gradients(problem.epilogue)) {
    problem.pointwise = is_pointwise(operands);
    problem.repeatable = StreamState::of(call.stream()).session().settings().deterministic;
  }
  execute(call.stream(), kApplyEpilogue.erase(problem), &operands);
}

std::vector<Config> candidates(const EpilogueProblem& /*bucket*/, const Target& /*target*/) {
  return {{"elements"}};
}

std::unique_ptr<const Plan> plan(const EpilogueProblem& bucket, const Config& /*config*/,
                                 const Target& target) {
  return std::make_unique<ElementwisePlan>(bucket, target);
}

double bytes_moved(const EpilogueProblem& /*problem*/) { return 0; }

void check(const EpilogueProblem& bucket) {
  if (bucket.epilogue == nullptr)
    fail(ErrorCode::invalid_argument, "apply_epilogue needs the field \"epilogue\"");
}

BoundFunction made_up(const UserCode* code, bool backward, Trial& trial) {
  using detail::Arg;
  const MadeUpFunction function("epilogue", code, trial);
  const TensorView<const void> empty(trial.device(), DType::f32, nullptr, {0}, {1});
  const std::array args{Arg("value", empty), Arg(backward ? "grad_y" : "y", empty),
                        function.args()[0], backward ? function.args()[1] : Arg()};
  const Arg all = Arg::group(args);
  BoundFunction bound;
  bind_function(Call(function_named(backward ? "apply_epilogue_backward" : "apply_epilogue"),
                     trial.device(), {&all.c, 1}),
                Arguments::slot("epilogue"), bound);
  return bound;
}

std::shared_ptr<const void> set_up_trial(const EpilogueProblem& problem, Trial& trial) {
  auto call = std::make_shared<Operands>();
  call->function = made_up(problem.epilogue, problem.backward, trial);
  // A pointwise capture has the shape of the result.
  const unsigned bits = problem.pointwise ? pointwise_tensors(*problem.epilogue) : 0;
  std::array<std::int64_t, 2> shape{16, 4096};
  if (bits != 0)
    std::copy_n(call->function.captures.tensors[std::countr_zero(bits)].extents, 2, shape.begin());
  const auto [rows, columns] = shape;
  const Trial::Input value = trial.input(problem.dtype, rows * columns, draw_data);
  Trial::Output& result = trial.output("result", problem.dtype, rows * columns);
  call->value = call->grad_y = {const_cast<void*>(value.data), rows, columns, columns, 1};
  call->result = {result.data, rows, columns, columns, 1};
  trial.run_first_choice(kApplyEpilogue.erase(problem), call.get());
  trial.expect_as_is(result, spread(64, result.count));
  return call;
}

}  // namespace

void Epilogue::bind(const Call& call, std::size_t slot, const Argument& result, bool is_column) {
  if (is_complex(result.dtype)) {
    fail(ErrorCode::invalid_type, "an epilogue takes real values, but ", result.name, " is ",
         result.dtype);
  }
  // Then it is never called, and its captures may be empty too.
  if (!result.has_elements()) return;
  BoundFunction function;
  bind_function(call, slot, function);
  code = function.code;
  const std::int64_t columns =
      result.rank() == 0 || (is_column && result.rank() == 1) ? 1 : result.extent(-1);
  arguments_ = arguments_of(function.captures, element_count(*result.shape) / columns, columns);
}

Epilogue::Epilogue(const UserCode* own, Trial& trial, std::int64_t rows, std::int64_t columns)
    : code(own) {
  if (own == nullptr) return;
  arguments_ = arguments_of(made_up(own, false, trial).captures, rows, columns);
}

KernelSource with_epilogue(KernelSource source, const UserCode* code) {
  if (code == nullptr) return source;
  return source.function("Epilogue", kSignature, code)
      .numbers("kColumnReads", "ColumnReads", column_reads(*code));
}

void expect_first_choice(Trial& trial, const Problem& problem, const void* operands,
                         Trial::Output& output) {
  trial.run_first_choice(problem, operands);
  const auto indices = std::views::keys(output.expected);
  trial.expect_as_is(output, {indices.begin(), indices.end()});
}

void apply_in_place(Launcher& launcher, const EpilogueProblem& problem,
                    const kernels::EpilogueArguments& epilogue, const Matrix& result) {
  const Operands operands{result, result, {}, {problem.epilogue, epilogue.captures}};
  launcher.run(kApplyEpilogue.erase(problem), &operands);
}

constexpr Schema kApplyEpilogueSchema{"apply_epilogue", kReals, kParameters, run};

constexpr OperationOf<EpilogueProblem, kEpilogueFields> kApplyEpilogue{{
    .name = "apply_epilogue",
    .cuda = {candidates, plan},
    .cpu = {candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .check = check,
}};

}  // namespace structjit::ops::common
