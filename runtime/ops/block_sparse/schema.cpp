#include "runtime/ops/block_sparse/schema.hpp"

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "runtime/formats/schedule.hpp"
#include "runtime/ops/common/row_sum.hpp"

namespace structjit::ops::block_sparse {
namespace {

template <class Typed>
void check(const Typed& bucket) {
  if (!is_tile_size(bucket.tile)) {
    fail(ErrorCode::invalid_argument, "the field \"tile\" is ", bucket.tile,
         ", but must be 1, 16, 32, 64 or 128");
  }
}

template <class Typed>
double bytes_moved(const Typed& problem) {
  const auto dense = static_cast<double>(problem.rows + problem.inner) *
                     static_cast<double>(problem.dense_columns);
  const auto sparse =
      static_cast<double>(problem.tiles) * static_cast<double>(problem.tile * problem.tile);
  return (dense + sparse) * size_of(problem.dtype());
}

/// The bias's gradient.
std::vector<Problem> spmm_children(const SpmmProblem& bucket) {
  if (bucket.bias == kernels::BiasAxis::none) return {};
  return {common::kRowSum.erase({bucket.dtype()})};
}

Problem spmm_fallback(const Problem& bucket) {
  if (const Problem usual = usual_fallback(bucket); usual != bucket) return usual;
  // Both of these follow from the number of dense columns.
  SpmmProblem general = decltype(kSpmm)::restore(bucket);
  general.vector = false;
  general.column_major = false;
  return kSpmm.erase(general);
}

Problem sampled_fallback(const Problem& bucket) {
  if (const Problem usual = usual_fallback(bucket); usual != bucket) return usual;
  SampledProblem general = decltype(kSampledProduct)::restore(bucket);
  general.column_major = false;
  return kSampledProduct.erase(general);
}

}  // namespace

constexpr OperationOf<SpmmProblem, kSpmmFields> kSpmm{{
    .name = "spmm",
    .cuda = {cuda_candidates, cuda_plan},
    .cpu = {cpu_candidates, cpu_plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .fallback = spmm_fallback,
    .children = spmm_children,
    .check = check,
}};

constexpr OperationOf<SampledProblem, kSampledFields> kSampledProduct{{
    .name = "sampled_product",
    .cuda = {cuda_candidates, cuda_plan},
    .cpu = {cpu_candidates, cpu_plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .fallback = sampled_fallback,
    .check = check,
}};

KernelSource spmm_source(const SpmmProblem& bucket) {
  return common::with_epilogue({}, bucket.epilogue)
      .type("Data", bucket.dtype())
      .number("kTile", bucket.tile)
      .enumerator("kBias", "BiasAxis", kBiasNames.at(static_cast<std::size_t>(bucket.bias)))
      .enumerator("kActivation", "Nonlinearity",
                  kActivationNames.at(static_cast<std::size_t>(bucket.activation)));
}

KernelInstance pattern_check_kernel() {
  return KernelSource().instantiate("block_sparse/cuda/check_pattern.hpp", "CheckPattern",
                                    "check_pattern", kernels::PatternCheck::kThreads);
}

void check_pattern(Launcher& launcher, std::size_t kernel, const kernels::PatternCheck& check) {
  if (check.block_rows != nullptr)
    launcher.launch(kernel, {ceil_div(check.tiles, kernels::PatternCheck::kThreads)}, &check);
}

}  // namespace structjit::ops::block_sparse
