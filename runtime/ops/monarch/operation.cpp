#include "runtime/ops/monarch/operation.hpp"

#include <algorithm>

#include "runtime/core/text.hpp"
#include "runtime/ops/monarch/back_ends.hpp"

namespace structjit::monarch {

std::vector<Config> BlockdiagMultiply::candidates(const Problem& bucket,
                                                  const Target& target) const {
  // A workload file may hold what no call would pass.
  const BlockProblem own = restore(bucket);
  if (std::max({own.in_features(), own.middle_features(), own.out_features()}) > kMostFeatures)
    fail(ErrorCode::invalid_argument, name(), " takes at most ", kMostFeatures, " features");
  if (own.middle_features() % own.second_blocks != 0) {
    fail(ErrorCode::invalid_argument, "second_blocks is ", own.second_blocks,
         ", but must divide blocks times outputs, which is ", own.middle_features());
  }
  if (target.kind == DeviceKind::cuda) return cuda_candidates(own, target);
  return {{"strided"}};
}

std::unique_ptr<const Plan> BlockdiagMultiply::plan(const Problem& bucket, const Config& config,
                                                    const Target& target) const {
  const BlockProblem own = restore(bucket);
  if (config.kernel == "wide_rows") return wide_rows_plan(own, config, target);
  if (config.kernel == "few_rows") return few_rows_plan(own, config, target);
  if (config.kernel == "fused" || config.kernel == "sliced")
    return row_tile_plan(own, config, target);
  return product_plan(own, config, target);
}

double BlockdiagMultiply::bytes_moved(const Problem& problem) const {
  const BlockProblem own = restore(problem);
  const auto rows = static_cast<double>(own.rows);
  const double inputs = rows * static_cast<double>(own.in_features()) + own.weights();
  return ((own.backward ? 2 : 1) * inputs + rows * static_cast<double>(own.out_features())) *
         size_of(own.dtype);
}

}  // namespace structjit::monarch
