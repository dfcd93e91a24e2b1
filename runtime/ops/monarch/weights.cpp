#include "runtime/ops/monarch/weights.hpp"

#include "core/text.hpp"

namespace structjit::ops::monarch {
namespace {

void check_weights(const Argument& weights) {
  const Dims& shape = *weights.shape;
  if (weights.rank() != 3 || !weights.has_elements()) {
    fail(ErrorCode::invalid_argument, weights.name, " has shape ", shape,
         ", but needs [blocks, outputs, inputs], none of them 0");
  }
  if (shape[0] * std::max(shape[1], shape[2]) > kMostFeatures) {
    fail(ErrorCode::invalid_argument, weights.name, " has shape ", shape, ", but may have at most ",
         kMostFeatures, " features on either side");
  }
}

}  // namespace

BlockProblem problem_of_weights(const Argument& first, const Argument& second) {
  check_weights(first);
  const Dims& shape = *first.shape;
  BlockProblem problem{first.dtype, false, shape[0], shape[1], shape[2], false, 1, 1, 1};
  if (!second) return problem;

  check_weights(second);
  const Dims& other = *second.shape;
  if (other[0] * other[2] != problem.middle_features()) {
    fail(ErrorCode::invalid_argument, first.name, " has shape ", shape, " and gives ",
         problem.middle_features(), " features, but ", second.name, " has shape ", other,
         " and takes ", other[0] * other[2]);
  }
  problem.monarch = true;
  problem.second_blocks = other[0];
  problem.second_outputs = other[1];
  return problem;
}

kernels::Matrices matrices_of(const Argument& weights) {
  if (!weights) return {};
  const Dims& shape = *weights.shape;
  const Dims& strides = *weights.strides;
  return {{const_cast<void*>(weights.data), shape[1], shape[2], strides[1], strides[2]},
          shape[0],
          strides[0]};
}

}  // namespace structjit::ops::monarch
