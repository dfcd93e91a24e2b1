#include "runtime/ops/butterfly/hadamard.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/arithmetic.hpp"
#include "runtime/engine/call.hpp"
#include "runtime/engine/trial.hpp"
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
    output("y").shaped_like("x").may_be("x").gradient(), real("scale").by_default(1),
    flag("normalize").by_default(false)};

/// It is its own adjoint.
void run(const Call& call) {
  const Args<kParameters> args(call);
  const Argument& from = args.is_backward() ? args["grad_y"] : args["x"];
  const Argument& to = args.is_backward() ? args["grad_x"] : args["y"];
  const auto size = static_cast<double>(check_power_of_two(from));
  if (!call.writes()) return;
  const double scale =
      args.get<double>("scale") / (args.get<bool>("normalize") ? std::sqrt(size) : 1);
  execute(call.stream(), [&](Launcher& launcher) { hadamard(launcher, scale, from, to); });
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
