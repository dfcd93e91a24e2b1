#include "runtime/engine/call.hpp"
#include "runtime/ops/iir/passes.hpp"

namespace structjit::ops::iir {
namespace {

using namespace parameters;

constexpr std::array kStateAndResults{
    input("initial").optional().gradient(), output("y").shaped_like("x").may_be("x").gradient(),
    output("final_state").optional().may_be("initial").gradient(), kAxis};

constexpr std::array kDirectParameters =
    joined(std::array{input("x").required_gradient().saved_for("b a"), input("b").gradient(),
                      input("a").gradient()},
           kStateAndResults);
constexpr std::array kSosParameters =
    joined(std::array{input("x").required_gradient().saved_for("sos"), input("sos").gradient()},
           kStateAndResults);

/// Gives operands their strides along the axes of the data other than time, and merges those axes.
class BatchAxes {
 public:
  BatchAxes(const Argument& data, int time_axis) : data_(data), time_axis_(time_axis) {}

  [[nodiscard]] Dims shape() const { return without_time(*data_.shape, 0); }

  /// The data, or a state. With `sections`, that has a first axis of them.
  void bind_along_time(Operand& operand, const Argument& tensor, bool sections = false) {
    if (!tensor.has_elements()) return;
    const int first = sections ? 1 : 0;
    operand.step = (*tensor.strides)[first + time_axis_];
    operand.section = sections ? (*tensor.strides)[0] : 0;
    bind(operand, tensor, without_time(*tensor.strides, first));
  }

  /// The last `own_axes` axes are one filter's, and the others broadcast.
  void bind_coefficients(Operand& operand, const Argument& tensor, int own_axes) {
    if (!tensor) return;
    const Dims batch = shape();
    const int rank = batch.size() + own_axes;
    bool fits = tensor.rank() <= rank;
    for (int axis = 1; fits && axis <= tensor.rank() - own_axes; ++axis) {
      const std::int64_t extent = tensor.extent(-own_axes - axis);
      fits = extent == 1 || extent == batch[batch.size() - axis];
    }
    if (!fits) {
      fail(ErrorCode::invalid_argument, tensor.name, " has shape ", *tensor.shape,
           ", but the axes before its last ", own_axes == 1 ? "one" : "two", " must broadcast to ",
           batch, ", the shape of ", data_.name, " without the axis of time");
    }
    if (!tensor.has_elements()) return;
    Dims strides;
    for (int axis = 0; axis < batch.size(); ++axis)
      strides.push_back(broadcast_stride(tensor, axis, rank));
    operand.step = (*tensor.strides)[tensor.rank() - 1];
    operand.section = own_axes == 2 ? (*tensor.strides)[tensor.rank() - 2] : 0;
    bind(operand, tensor, strides);
  }

  void merge(Arguments& arguments) const {
    const Dims batch = shape();
    const std::span bound(bound_.data(), count_);
    std::ranges::fill(arguments.extents, 1);
    arguments.sequences = element_count(batch);
    arguments.length = data_.extent(time_axis_);
    int last = -1;
    for (int axis = batch.size() - 1; axis >= 0; --axis) {
      if (batch[axis] == 1) continue;
      const auto continues = [&](const Bound& own) {
        return own.strides[axis] == own.operand->strides[last] * arguments.extents[last];
      };
      if (last < 0 || !std::ranges::all_of(bound, continues)) {
        if (++last == kBatchAxes) {
          fail(ErrorCode::unsupported_layout, "the coefficients broadcast in a way that cuts the ",
               "batch axes into more than ", kBatchAxes, " runs; expand them");
        }
        for (const Bound& own : bound) own.operand->strides[last] = own.strides[axis];
      }
      arguments.extents[last] *= batch[axis];
    }
  }

 private:
  struct Bound {
    Operand* operand = nullptr;
    Dims strides;
  };

  [[nodiscard]] Dims without_time(const Dims& dims, int first) const {
    Dims rest;
    for (int axis = first; axis < dims.size(); ++axis) {
      if (axis != first + time_axis_) rest.push_back(dims[axis]);
    }
    return rest;
  }

  void bind(Operand& operand, const Argument& tensor, const Dims& strides) {
    operand.data = const_cast<void*>(tensor.data);
    bound_.at(count_++) = {&operand, strides};
  }

  const Argument& data_;
  int time_axis_;
  std::array<Bound, 10> bound_{};
  std::size_t count_ = 0;
};

/// Checks and binds all but the coefficients. `filtering.problem` has the form and the order.
template <const auto& kParameters>
BatchAxes bind_signals(const Args<kParameters>& args, Filtering& filtering) {
  const bool backward = args.is_backward();
  const Argument& data = backward ? args["grad_y"] : args["x"];
  const int axis = check_axis(args.template get<int>("axis"), data);
  for (const Argument* signal : {&args["x"], &args["grad_x"]})
    check_shape(*signal, *data.shape, "the shape of grad_y");

  const bool is_sos = filtering.problem.form == Form::sos;
  Dims state_shape = is_sos ? Dims{filtering.sections} : Dims{};
  for (const std::int64_t extent : with_extent(data, axis, filtering.problem.section_order())) {
    // A call with no state may have as many axes as any tensor.
    if (state_shape.size() < Dims::kMaxRank) state_shape.push_back(extent);
  }
  for (const Argument* state :
       {&args["initial"], &args["final_state"], &args["grad_initial"], &args["grad_final_state"]}) {
    if (*state && is_sos && data.rank() == Dims::kMaxRank)
      fail(ErrorCode::invalid_argument, "with a state, x can have at most 7 axes");
    check_shape(*state, state_shape,
                is_sos ? "the sections, and then the shape of x with 2 along the axis of time"
                       : "the shape of x with the filter's order along the axis of time");
  }

  BatchAxes axes(data, axis);
  Arguments& all = filtering.all;
  axes.bind_along_time(all.input, data);
  axes.bind_along_time(all.output, backward ? args["grad_x"] : args["y"]);
  axes.bind_along_time(all.initial, backward ? args["grad_final_state"] : args["initial"], is_sos);
  axes.bind_along_time(all.final_state, backward ? args["grad_initial"] : args["final_state"],
                       is_sos);
  if (backward) {
    axes.bind_along_time(filtering.x, args["x"]);
    axes.bind_along_time(filtering.initial, args["initial"], is_sos);
  }
  return axes;
}

void serve(const Call& call, Filtering& filtering) {
  FilterProblem& problem = filtering.problem;
  problem.precision = call.dtype() == DType::f32 ? Precision::f32 : Precision::f64;
  problem.sequences = filtering.all.sequences;
  problem.length = filtering.all.length;
  if (!call.writes()) return;
  const Pass pass = call.function().is_backward ? Pass::backward : Pass::forward;
  execute(call.stream(), [&](Launcher& launcher) { issue_passes(filtering, pass, launcher); });
}

int count_coefficients(const Argument& polynomial) {
  if (polynomial.rank() == 0 || polynomial.extent(-1) == 0) {
    fail(ErrorCode::invalid_argument, polynomial.name, " has shape ", *polynomial.shape,
         ", but needs a last axis with at least one coefficient");
  }
  if (polynomial.extent(-1) > kMostOrder + 1) {
    fail(ErrorCode::invalid_argument, polynomial.name, " has ", polynomial.extent(-1),
         " coefficients, but can have at most ", kMostOrder + 1,
         "; sosfilt takes higher orders, and fftconv longer FIR filters");
  }
  return static_cast<int>(polynomial.extent(-1));
}

void run_lfilter(const Call& call) {
  const Args<kDirectParameters> args(call);
  Filtering filtering;
  Arguments& all = filtering.all;
  all.b_count = count_coefficients(args["b"]);
  all.a_count = count_coefficients(args["a"]);
  filtering.problem.form = all.a_count == 1 ? Form::fir : Form::direct;
  filtering.problem.order = std::max(all.b_count, all.a_count) - 1;
  BatchAxes axes = bind_signals(args, filtering);
  axes.bind_coefficients(all.b, args["b"], 1);
  axes.bind_coefficients(all.a, args["a"], 1);
  axes.bind_coefficients(filtering.grad_b, args["grad_b"], 1);
  axes.bind_coefficients(filtering.grad_a, args["grad_a"], 1);
  axes.merge(all);
  serve(call, filtering);
}

void run_sosfilt(const Call& call) {
  const Args<kSosParameters> args(call);
  const Argument& sos = args["sos"];
  if (sos.rank() < 2 || sos.extent(-1) != 6)
    fail(ErrorCode::invalid_argument, "sos has shape ", *sos.shape, ", but needs [sections, 6]");
  if (sos.extent(-2) < 1 || sos.extent(-2) > kMostSections) {
    fail(ErrorCode::invalid_argument, "sos has ", sos.extent(-2),
         " sections, but must have from 1 to ", kMostSections);
  }
  Filtering filtering;
  Arguments& all = filtering.all;
  all.b_count = all.a_count = 3;
  filtering.sections = sos.extent(-2);
  filtering.problem.form = Form::sos;
  BatchAxes axes = bind_signals(args, filtering);
  axes.bind_coefficients(all.b, sos, 2);
  axes.bind_coefficients(filtering.grad_b, args["grad_sos"], 2);
  axes.merge(all);
  all.a = advanced(all.b, 3 * all.b.step, call.dtype());
  filtering.grad_a = advanced(filtering.grad_b, 3 * filtering.grad_b.step, call.dtype());
  serve(call, filtering);
}

double bytes_moved(const FilterProblem& problem) {
  return static_cast<double>(problem.sequences) * static_cast<double>(problem.length) *
         (problem.pass == Pass::correlate ? 4 : 2) * size_of(problem.dtype());
}

void check(const FilterProblem& bucket) {
  const std::int64_t most = bucket.pass == Pass::correlate ? 2 : 2 * kMostSectionsInPass;
  if (bucket.form == Form::sos &&
      (bucket.order % 2 != 0 || bucket.order < 2 || bucket.order > most)) {
    fail(ErrorCode::invalid_argument, "the order of this pass over sections is ", bucket.order,
         ", but must be even and from 2 to ", most);
  }
  if (bucket.form == Form::direct && bucket.order == 0)
    fail(ErrorCode::invalid_argument, "a filter of order 0 must have the form fir");
}

constexpr Schema kDirectSchema{"lfilter", kSingleOrDouble, kDirectParameters, run_lfilter};
constexpr Schema kSosSchema{"sosfilt", kSingleOrDouble, kSosParameters, run_sosfilt};

}  // namespace

constexpr OperationOf<FilterProblem, kFilterFields> kIirFilter{{
    .name = "iir_filter",
    .cuda = {candidates, plan},
    .cpu = {candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .check = check,
}};

extern constinit const Family kFamily{{&kIirFilter}, {&kDirectSchema, &kSosSchema}};

}  // namespace structjit::ops::iir
