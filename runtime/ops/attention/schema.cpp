#include "runtime/ops/attention/schema.hpp"

namespace structjit::ops::attention {
namespace {

double bytes_moved(const AttentionProblem& problem) {
  const auto real = [](std::int64_t count) { return static_cast<double>(count); };
  const double tokens = real(problem.group) * real(problem.queries) + real(problem.keys);
  return (problem.backward ? 4 : 2) * real(problem.batch) * real(problem.key_heads) * tokens *
         real(problem.head_dim * size_of(problem.dtype()));
}

void check(const AttentionProblem& bucket) {
  if (bucket.mask_mod != nullptr && bucket.mask == MaskKind::none)
    fail(ErrorCode::invalid_argument, "attention has a mask_mod, but no block mask");
}

}  // namespace

constexpr OperationOf<AttentionProblem, kAttentionFields> kAttention{{
    .name = "attention",
    .cuda = {cuda_candidates, cuda_plan},
    .cpu = {cpu_candidates, cpu_plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .check = check,
}};

}  // namespace structjit::ops::attention
