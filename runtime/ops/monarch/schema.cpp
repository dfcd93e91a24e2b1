#include "runtime/ops/monarch/schema.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "runtime/ops/common/row_sum.hpp"

namespace structjit::ops::monarch {
namespace {

void check(const BlockProblem& bucket) {
  if (std::max({bucket.in_features(), bucket.middle_features(), bucket.out_features()}) >
      kMostFeatures)
    fail(ErrorCode::invalid_argument, "blockdiag_multiply takes at most ", kMostFeatures,
         " features");
  if (bucket.middle_features() % bucket.second_blocks != 0) {
    fail(ErrorCode::invalid_argument, "second_blocks is ", bucket.second_blocks,
         ", but must divide blocks times outputs, which is ", bucket.middle_features());
  }
}

std::vector<Config> cpu_candidates(const BlockProblem& /*bucket*/, const Target& /*target*/) {
  return {{"strided"}};
}

std::unique_ptr<const Plan> cuda_plan(const BlockProblem& bucket, const Config& config,
                                      const Target& target) {
  if (config.kernel == "strided") return strided_plan(bucket, config, target);
  if (config.kernel == "wide_rows") return wide_rows_plan(bucket, config, target);
  if (config.kernel == "few_rows" || config.kernel == "vectors")
    return few_rows_plan(bucket, config, target);
  if (config.kernel == "fused" || config.kernel == "sliced")
    return row_tile_plan(bucket, config, target);
  return product_plan(bucket, config, target);
}

/// Of the forward pass too, which is all that a program records if only its biases train.
std::vector<Problem> children(const BlockProblem& bucket) {
  return {common::kRowSum.erase({bucket.dtype})};
}

double bytes_moved(const BlockProblem& problem) {
  const auto rows = static_cast<double>(problem.rows);
  const double inputs = rows * static_cast<double>(problem.in_features()) + problem.weights();
  return ((problem.backward ? 2 : 1) * inputs +
          rows * static_cast<double>(problem.out_features())) *
         size_of(problem.dtype);
}

}  // namespace

constexpr OperationOf<BlockProblem, kBlockFields> kBlockdiagMultiply{{
    .name = "blockdiag_multiply",
    .cuda = {cuda_candidates, cuda_plan},
    .cpu = {cpu_candidates, product_plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .children = children,
    .check = check,
}};

}  // namespace structjit::ops::monarch
