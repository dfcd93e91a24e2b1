#include "runtime/ops/butterfly/hadamard.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include <structjit/butterfly.hpp>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/rows.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::ops::butterfly {
namespace {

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

}  // namespace

constexpr OperationOf<HadamardProblem, kHadamardFields> kHadamardTransform{{
    .name = "hadamard_transform",
    .cuda = {cuda_candidates, cuda_plan},
    .cpu = {cpu_candidates, cpu_plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
}};

void hadamard(Launcher& launcher, double scale, const TensorView<const void>& x,
              const TensorView<void>& y) {
  const Argument input("x", &x);
  const kernels::HadamardArguments arguments{
      row_count(input), rows_of(input), rows_of({"y", &y}), scale, nullptr, 0};
  const std::int64_t size = x.shape()[x.rank() - 1];
  const std::int64_t pack = std::min<std::int64_t>(16 / size_of(x.dtype()), size);
  const bool packable = is_packable(arguments.input, x.dtype(), pack) &&
                        is_packable(arguments.output, x.dtype(), pack);
  launcher.run(kHadamardTransform.erase({x.dtype(), !packable, size, arguments.rows}), &arguments);
}

}  // namespace structjit::ops::butterfly

namespace structjit::detail {

void hadamard_transform(const Stream& stream, double scale, const TensorView<const void>& x,
                        const TensorView<void>& y) {
  Argument input("x", &x);
  Argument output("y", &y);
  check_view(input, stream.device());
  check_view(output, stream.device());
  if (is_complex(x.dtype())) {
    fail(ErrorCode::invalid_type, "x is ", x.dtype(), ", but must be f32, f64, f16 or bf16");
  }
  check_dtype(output, input);
  const std::int64_t size = x.rank() == 0 ? 0 : x.shape()[x.rank() - 1];
  if (!std::has_single_bit(static_cast<std::uint64_t>(size)) ||
      size > ops::butterfly::kLargestSize) {
    fail(ErrorCode::invalid_argument, "x has shape ", x.shape(),
         ", but its last axis must be a power of two up to ", ops::butterfly::kLargestSize,
         ", such as ", std::min(ceil_power_of_two(size), ops::butterfly::kLargestSize));
  }
  check_shape(output, x.shape(), "the shape of x");
  check_disjoint_or_in_place(output, {&input});
  if (!output.has_elements()) return;
  execute(stream, [&](Launcher& launcher) { ops::butterfly::hadamard(launcher, scale, x, y); });
}

}  // namespace structjit::detail
