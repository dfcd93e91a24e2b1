#include "runtime/ops/monarch/products.hpp"

namespace structjit::ops::monarch {
namespace {

using kernels::GemmArguments;
using enum ProductShape::Along;

constexpr std::int64_t kBatch = ProductShape::kBatch;

}  // namespace

ProductShapes::ProductShapes(const BlockProblem& bucket, bool transposes)
    : first_by_rows{kBatch, depth, bucket.outputs, depth, bucket.inputs},
      first_by_features{bucket.outputs, depth, kBatch, depth, bucket.inputs},
      second_by_rows{kBatch, extent, bucket.second_outputs, depth, bucket.second_inputs()},
      second_by_features{bucket.second_outputs, depth, kBatch, extent, bucket.second_inputs()},
      of_second{bucket.second_outputs, transposes ? depth : extent, bucket.second_inputs(), depth,
                kBatch},
      of_middle{bucket.second_inputs(), extent, kBatch, transposes ? extent : depth,
                bucket.second_outputs},
      of_first{bucket.outputs, bucket.monarch ? depth : extent, bucket.inputs, extent, kBatch},
      of_x{kBatch, bucket.monarch ? extent : depth, bucket.inputs, extent, bucket.outputs} {}

GemmArguments Products::first_by_rows() const {
  return {bucket.as_first_inputs(call.x), call.first, bucket.as_first_outputs(call.y),
          bucket.as_first_outputs(call.bias)};
}

GemmArguments Products::first_by_features(const Matrix& middle) const {
  return {call.first, bucket.as_first_inputs(call.x),
          bucket.as_first_outputs(middle).each_transposed()};
}

GemmArguments Products::second_by_rows(const Matrix& middle, const Matrix& y) const {
  return {bucket.as_second_inputs(middle), call.second, bucket.as_second_outputs(y),
          bucket.as_second_outputs(call.bias)};
}

GemmArguments Products::second_by_features(const Matrix& middle, const Matrix& y) const {
  return {call.second, bucket.as_second_inputs(middle),
          bucket.as_second_outputs(y).each_transposed(),
          bucket.as_second_outputs(call.bias).each_transposed()};
}

GemmArguments Products::of_middle(const Matrix& grad_y, const Matrix& grad_middle) const {
  return {.left = call.second.each_transposed(),
          .right = bucket.as_second_outputs(grad_y),
          .result = bucket.as_second_inputs(grad_middle).each_transposed(),
          .conjugates_left = true};
}

std::optional<GemmArguments> Products::of_second(const Matrix& grad_y, const Matrix& middle) const {
  if (!call.grad_second) return {};
  return {{.left = bucket.as_second_outputs(grad_y).each_transposed(),
           .right = bucket.as_second_inputs(middle).each_transposed(),
           .result = *call.grad_second,
           .conjugates_right = true}};
}

std::optional<GemmArguments> Products::of_first(const Matrix& gradient) const {
  if (!call.grad_first) return {};
  return {{.left = bucket.as_first_outputs(gradient).each_transposed(),
           .right = bucket.as_first_inputs(call.x).each_transposed(),
           .result = *call.grad_first,
           .conjugates_right = true}};
}

std::optional<GemmArguments> Products::of_x(const Matrix& gradient) const {
  if (!call.grad_x) return {};
  return {{.left = bucket.as_first_outputs(gradient),
           .right = call.first.each_transposed(),
           .result = bucket.as_first_inputs(*call.grad_x),
           .conjugates_right = true}};
}

}  // namespace structjit::ops::monarch
