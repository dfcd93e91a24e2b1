#include "runtime/ops/butterfly/hadamard.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/arithmetic.hpp"
#include "runtime/engine/call.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/butterfly/hadamard_kronecker.hpp"
#include "runtime/ops/common/dense_copies.hpp"
#include "runtime/ops/common/rows.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::ops::butterfly {
namespace {

using namespace parameters;

double bytes_moved(const HadamardProblem& problem) {
  return 2 * static_cast<double>(problem.rows) * static_cast<double>(problem.size) *
         size_of(problem.dtype);
}

std::shared_ptr<const void> set_up_trial(const HadamardProblem& problem, Trial& trial) {
  const std::int64_t size = problem.size;
  const std::int64_t rows =
      std::clamp<std::int64_t>(problem.rows, 1, max_trial_elements(trial.device()) / size);
  const double scale = 1 / std::sqrt(size);
  const Trial::Input x = trial.input(problem.dtype, rows * size, draw_data);
  Trial::Output& y = trial.output("y", problem.dtype, rows * size);

  // The reference is the definition, for a few elements.
  for (const std::int64_t row : spread(2, rows)) {
    for (const std::int64_t k : spread(std::clamp<std::int64_t>((1 << 22) / size, 4, 64), size)) {
      Exact sum = 0;
      for (std::int64_t t = 0; t < size; ++t) {
        sum += x[row * size + t] *
               (std::popcount(static_cast<std::uint64_t>(k & t)) % 2 == 0 ? 1.0 : -1.0);
      }
      y.expected.emplace_back(row * size + k, sum * scale);
    }
  }
  return std::make_shared<kernels::HadamardArguments>(
      kernels::HadamardArguments{rows, dense_rows(const_cast<void*>(x.data), 1, size),
                                 dense_rows(y.data, 1, size), scale, nullptr, 0});
}

constexpr std::array kParameters{
    input("x").required_gradient().not_saved().gradient_may_be("grad_y"),
    input("factor").of(Holds::data_or_wide).optional(),
    output("y").shaped_like("x").may_be("x").gradient(),
    real("scale").by_default(1),
    flag("normalize").by_default(false),
    kAxis,
    flag("transposed").by_default(false)};

/// That of the built-in factor for a size: 1 for a power of two, and 0 if there is none.
std::int64_t built_in_order(std::int64_t n) {
  if (n < 1 || n > kLargestSize) return 0;
  const std::int64_t odd = n >> std::countr_zero(static_cast<std::uint64_t>(n));
  if (odd == 1) return 1;
  const bool fits = n % 4 == 0 && 4 * odd <= kernels::kLargestOrder;
  return fits && kernels::HadamardMatrix(static_cast<int>(4 * odd)).exists() ? 4 * odd : 0;
}

[[noreturn]] void refuse_size(const Argument& x, std::int64_t n) {
  std::int64_t below = 0;
  std::int64_t above = kLargestSize;
  for (std::int64_t odd = 1; 4 * odd <= kernels::kLargestOrder; odd += 2) {
    for (std::int64_t size = odd; size <= kLargestSize; size *= 2) {
      if (built_in_order(size) == 0) continue;
      if (size < n) below = std::max(below, size);
      if (size > n) above = std::min(above, size);
    }
  }
  fail(ErrorCode::invalid_argument, x.name, " has shape ", *x.shape,
       ", but there is no built-in Hadamard matrix of size ", n,
       n < 1 ? ". The smallest is 1"
       : n > kLargestSize
           ? concat(". The largest is ", kLargestSize)
           : concat(". The nearest are ", below, " and ", above, "; or give a factor of your own"));
}

std::int64_t checked_order(const Argument& x, std::int64_t n, const Argument& factor) {
  if (!factor) {
    const std::int64_t order = built_in_order(n);
    if (order == 0) refuse_size(x, n);
    return order;
  }
  const std::int64_t order = factor.rank() == 2 ? factor.extent(0) : 0;
  if (order < 1 || order > kernels::kLargestOrder || factor.extent(1) != order) {
    fail(ErrorCode::invalid_argument, "factor has shape ", *factor.shape,
         ", but must be square, with 1 to ", kernels::kLargestOrder, " rows");
  }
  if (n < 1 || n > kLargestSize || n != order * ceil_power_of_two(ceil_div(n, order))) {
    fail(ErrorCode::invalid_argument, x.name, " has shape ", *x.shape, ", but its size ", n,
         " must be the factor's ", order, " times a power of two, and at most ", kLargestSize);
  }
  return order;
}

/// A checked call, but for its data.
struct Transform {
  std::int64_t order;
  double scale;
  kernels::GivenFactor factor;

  /// Along the last axis.
  void issue(Launcher& launcher, const Argument& x, const Argument& y) const {
    if (order == 1 && factor.data == nullptr) {
      hadamard(launcher, scale, x, y);
      return;
    }
    const kernels::KroneckerArguments arguments{
        {row_count(x), rows_of(x), rows_of(y), scale, nullptr, 0}, factor, nullptr};
    const std::int64_t size = x.extent(-1) / order;
    const int pack = pack_of(x.dtype, size);
    const bool packable =
        is_packable(arguments.input, x.dtype, pack) && is_packable(arguments.output, x.dtype, pack);
    const Factor kind = factor.data != nullptr ? Factor::given
                        : factor.transposed    ? Factor::transposed
                                               : Factor::built_in;
    launcher.run(kHadamardKronecker.erase({x.dtype, !packable, kind, order, size, arguments.rows}),
                 &arguments);
  }
};

Dims with_axis_last(Dims values, int axis) {
  for (; axis + 1 < values.size(); ++axis) std::swap(values[axis], values[axis + 1]);
  return values;
}

/// The rows along any axis but the last are seldom adjacent or evenly spaced, so they are gathered.
void along_other_axis(const Stream& stream, const Transform& transform, int axis,
                      const Argument& from, const Argument& to) {
  const Dims shape = with_axis_last(*from.shape, axis);
  const Reshaped x(from, shape, with_axis_last(*from.strides, axis));
  const Reshaped y(to, shape, with_axis_last(*to.strides, axis));
  execute(stream, [&](Launcher& launcher) {
    void* dense = launcher.scratch(element_count(shape) * size_of(from.dtype));
    const TensorView<void> rows(launcher.device(), from.dtype, dense, shape,
                                contiguous_strides(shape));
    common::copy_to_dense(launcher, x, dense);
    transform.issue(launcher, {from.name, &rows}, {to.name, &rows});
    common::copy_from_dense(launcher, dense, y);
  });
}

/// The backward pass is the transpose.
void run(const Call& call) {
  const Args<kParameters> args(call);
  const Argument& from = args.is_backward() ? args["grad_y"] : args["x"];
  const Argument& to = args.is_backward() ? args["grad_x"] : args["y"];
  const Argument& factor = args["factor"];
  const int axis = check_axis(args.get<int>("axis"), from);
  const std::int64_t n = from.extent(axis);
  Transform transform{checked_order(from, n, factor), args.get<double>("scale"), {}};
  if (!call.writes()) return;

  const bool normalizes = args.get<bool>("normalize");
  if (normalizes) transform.scale /= std::sqrt(factor ? n / transform.order : n);
  if (factor) {
    transform.factor = {
        factor.data, (*factor.strides)[0], (*factor.strides)[1], factor.dtype != from.dtype, false,
        normalizes};
  }
  transform.factor.transposed = args.get<bool>("transposed") != args.is_backward();
  if (axis + 1 < from.rank()) {
    along_other_axis(call.stream(), transform, axis, from, to);
    return;
  }
  execute(call.stream(), [&](Launcher& launcher) { transform.issue(launcher, from, to); });
}

}  // namespace

constexpr Schema kHadamardSchema{"hadamard_transform", kReals, kParameters, run};

constexpr OperationOf<HadamardProblem, kHadamardFields> kHadamardTransform{{
    .name = "hadamard_transform",
    .cuda = {cuda_candidates, cuda_plan},
    .cpu = {cpu_candidates, cpu_plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
}};

void hadamard(Launcher& launcher, double scale, const Argument& x, const Argument& y) {
  const kernels::HadamardArguments arguments{row_count(x), rows_of(x), rows_of(y),
                                             scale,        nullptr,    0};
  const std::int64_t size = x.extent(-1);
  const std::int64_t pack = std::min<std::int64_t>(16 / size_of(x.dtype), size);
  const bool packable =
      is_packable(arguments.input, x.dtype, pack) && is_packable(arguments.output, x.dtype, pack);
  launcher.run(kHadamardTransform.erase({x.dtype, !packable, size, arguments.rows}), &arguments);
}

}  // namespace structjit::ops::butterfly
