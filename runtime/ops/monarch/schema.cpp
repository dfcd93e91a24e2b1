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
  if (bucket.epilogue != nullptr && (bucket.backward || is_complex(bucket.dtype)))
    fail(ErrorCode::invalid_argument, "only a forward product of real data takes an epilogue");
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
  if (config.kernel == "square") return square_plan(bucket, config, target);
  if (config.kernel == "wide_rows") return wide_rows_plan(bucket, config, target);
  if (config.kernel == "few_rows" || config.kernel == "vectors")
    return few_rows_plan(bucket, config, target);
  if (config.kernel == "fused" || config.kernel == "sliced")
    return row_tile_plan(bucket, config, target);
  return product_plan(bucket, config, target);
}

/// Of the forward pass too, which is all that a program records if only its biases train.
std::vector<Problem> children(const BlockProblem& bucket) {
  std::vector<Problem> own{common::kRowSum.erase({bucket.dtype})};
  if (bucket.epilogue != nullptr)
    own.push_back(common::kApplyEpilogue.erase({bucket.dtype, bucket.epilogue}));
  return own;
}

double bytes_moved(const BlockProblem& problem) {
  const auto rows = static_cast<double>(problem.rows);
  const double inputs = rows * static_cast<double>(problem.in_features()) + problem.weights();
  return ((problem.backward ? 2 : 1) * inputs +
          rows * static_cast<double>(problem.out_features())) *
         size_of(problem.dtype);
}

}  // namespace

KernelSource with_epilogue(KernelSource source, const BlockProblem& bucket) {
  if (bucket.epilogue == nullptr) return source;
  return common::with_epilogue(std::move(source), bucket.epilogue)
      .number("kMatrixStep", bucket.monarch ? 1 : bucket.outputs)
      .number("kFeatureStep", bucket.monarch ? bucket.second_blocks : 1);
}

void apply_any_epilogue(Launcher& launcher, const BlockProblem& bucket, const BlockCall& call) {
  if (bucket.epilogue != nullptr)
    common::apply_in_place(launcher, {bucket.dtype, bucket.epilogue}, *call.epilogue, call.y);
}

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
