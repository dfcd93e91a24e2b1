#include "runtime/ops/butterfly/schema.hpp"

namespace structjit::ops::butterfly {
namespace {

double bytes_moved(const ButterflyProblem& problem) {
  const int gradients = problem.has_grad_twiddle() ? 1 : 0;
  const double data = static_cast<double>(problem.rows) * (2 + gradients) * size_of(problem.dtype);
  const int twiddles = 2 * problem.size_bits() * (static_cast<int>(problem.blocks) + 1) *
                       (1 + gradients) * size_of(problem.twiddle_dtype());
  return static_cast<double>(problem.stacks) * static_cast<double>(problem.size) *
         (data + twiddles);
}

void check(const ButterflyProblem& bucket) {
  if (bucket.epilogue != nullptr && (bucket.backward || is_complex(bucket.dtype)))
    fail(ErrorCode::invalid_argument, "only a forward product of real data takes an epilogue");
}

}  // namespace

constexpr OperationOf<ButterflyProblem, kButterflyFields> kButterflyMultiply{{
    .name = "butterfly_multiply",
    .cuda = {cuda_candidates, cuda_plan},
    .cpu = {cpu_candidates, cpu_plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .check = check,
}};

}  // namespace structjit::ops::butterfly
