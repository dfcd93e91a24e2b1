#include "runtime/ops/attention/schema.hpp"

namespace structjit::ops::attention {
namespace {

double bytes_moved(const AttentionProblem& problem) {
  const auto real = [](std::int64_t count) { return static_cast<double>(count); };
  const bool counts_all = problem.is_paged() && problem.lengths == Lengths::packed;
  const double queries = real(problem.group) * real(problem.queries) * size_of(problem.dtype()) *
                         (counts_all ? 1 : real(problem.batch));
  const double keys = real(problem.batch) * real(problem.keys) * size_of(problem.page_dtype());
  const double both = real(problem.head_dim + problem.value_dim());
  return (problem.backward ? 2 : 1) * real(problem.key_heads) *
         (queries * both + keys * (problem.latent ? real(problem.head_dim) : both));
}

void check(const AttentionProblem& bucket) {
  if (bucket.mask_mod != nullptr && bucket.mask == MaskKind::none)
    fail(ErrorCode::invalid_argument, "attention has a mask_mod, but no block mask");
  if (bucket.bias != BiasKind::none && bucket.lengths == Lengths::packed)
    fail(ErrorCode::invalid_argument, "a packed batch takes no bias");
  if (bucket.batch_invariant && (bucket.backward || bucket.mask != MaskKind::none))
    fail(ErrorCode::invalid_argument, "only a forward pass with no block mask is batch_invariant");
}

void check_paged(const AttentionProblem& bucket) {
  if (bucket.lengths == Lengths::equal)
    fail(ErrorCode::invalid_argument, "the lengths of paged_attention are key_lengths or packed");
  if (bucket.fp8 && (bucket.head_dim % 16 != 0 || bucket.value_dim() % 16 != 0))
    fail(ErrorCode::invalid_argument, "the widths of FP8 pages must be multiples of 16");
  if (bucket.latent ? bucket.value_dim() > bucket.head_dim
                    : std::max(bucket.head_dim, bucket.value_dim()) > kLargestHeadDim) {
    fail(ErrorCode::invalid_argument, "paged_attention has widths over ", kLargestHeadDim,
         " without being latent, or latent values that are wider than their keys");
  }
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

constexpr OperationOf<AttentionProblem, kPagedAttentionFields> kPagedAttention{{
    .name = "paged_attention",
    .cuda = {cuda_candidates, cuda_plan},
    .cpu = {cpu_candidates, cpu_plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .check = check_paged,
}};

}  // namespace structjit::ops::attention
