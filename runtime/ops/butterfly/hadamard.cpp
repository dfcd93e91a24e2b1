#include "runtime/ops/butterfly/hadamard.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "runtime/engine/trial.hpp"
#include "runtime/ops/common/rows.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::butterfly {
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

}  // namespace structjit::butterfly
