#include "runtime/ops/monarch/products.hpp"

#include <algorithm>
#include <array>

#include "core/arithmetic.hpp"
#include "core/dtype.hpp"

namespace structjit::ops::monarch {
namespace {

using kernels::ProductArguments;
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

ProductArguments Products::first_by_rows() const {
  return {bucket.as_first_inputs(call.x), call.first, bucket.as_first_outputs(call.y),
          bucket.as_first_outputs(call.bias)};
}

ProductArguments Products::first_by_features(const Matrix& middle) const {
  return {call.first, bucket.as_first_inputs(call.x),
          bucket.as_first_outputs(middle).each_transposed()};
}

ProductArguments Products::second_by_rows(const Matrix& middle, const Matrix& y) const {
  return {bucket.as_second_inputs(middle), call.second, bucket.as_second_outputs(y),
          bucket.as_second_outputs(call.bias)};
}

ProductArguments Products::second_by_features(const Matrix& middle, const Matrix& y) const {
  return {call.second, bucket.as_second_inputs(middle),
          bucket.as_second_outputs(y).each_transposed(),
          bucket.as_second_outputs(call.bias).each_transposed()};
}

ProductArguments Products::of_middle(const Matrix& grad_y, const Matrix& grad_middle) const {
  return {.left = call.second.each_transposed(),
          .right = bucket.as_second_outputs(grad_y),
          .result = bucket.as_second_inputs(grad_middle).each_transposed(),
          .conjugates_left = true};
}

std::optional<ProductArguments> Products::of_second(const Matrix& grad_y,
                                                    const Matrix& middle) const {
  if (!call.grad_second) return {};
  return {{.left = bucket.as_second_outputs(grad_y).each_transposed(),
           .right = bucket.as_second_inputs(middle).each_transposed(),
           .result = *call.grad_second,
           .conjugates_right = true}};
}

std::optional<ProductArguments> Products::of_first(const Matrix& gradient) const {
  if (!call.grad_first) return {};
  return {{.left = bucket.as_first_outputs(gradient).each_transposed(),
           .right = bucket.as_first_inputs(call.x).each_transposed(),
           .result = *call.grad_first,
           .conjugates_right = true}};
}

std::optional<ProductArguments> Products::of_x(const Matrix& gradient) const {
  if (!call.grad_x) return {};
  return {{.left = bucket.as_first_outputs(gradient),
           .right = call.first.each_transposed(),
           .result = bucket.as_first_inputs(*call.grad_x),
           .conjugates_right = true}};
}

using kernels::Matrices;
using kernels::ProductJobs;

ProductJobs cut_into_tiles(const kernels::ProductArguments& product, TileSize tile, int series,
                           DeviceKind device) {
  // Small matrices share their lines of the data. Large ones would crowd each other out of a GPU's
  // cache, so they take turns unless their results interleave.
  constexpr std::int64_t kLargeSide = 1024;
  const Matrices& result = product.result;
  const bool take_turns = device == DeviceKind::cuda && result.column_stride <= result.stride &&
                          std::min(result.rows, result.columns) > kLargeSide;
  return {.product = product,
          .row_tiles = static_cast<kernels::u32>(ceil_div(result.rows, tile.rows)),
          .column_tiles = static_cast<kernels::u32>(ceil_div(result.columns, tile.columns)),
          .matrices_together = static_cast<kernels::u32>(take_turns ? series : result.count),
          .k_per_split = std::max<std::int64_t>(product.depth(), 1),
          .partials = {},
          .parking = nullptr};
}

std::int64_t tile_count(const ProductJobs& jobs) {
  return jobs.product.result.count * jobs.row_tiles * jobs.column_tiles;
}

std::int64_t part_count(const ProductJobs& jobs) {
  return std::max<std::int64_t>(ceil_div(jobs.product.depth(), jobs.k_per_split), 1);
}

void cut_into_parts(Launcher& launcher, ProductJobs& jobs, std::int64_t k_per_split, DType dtype) {
  jobs.k_per_split = k_per_split;
  if (part_count(jobs) == 1) return;
  const Matrices& result = jobs.product.result;
  const std::int64_t pitch = round_up(result.columns, 2);
  const std::int64_t count = part_count(jobs) * result.count;
  void* partials = launcher.scratch(count * result.rows * pitch * size_of(accumulator_of(dtype)));
  jobs.partials = {{partials, result.rows, result.columns, pitch, 1}, count, result.rows * pitch};
}

void add_up_parts(Launcher& launcher, const ProductJobs& jobs, const StridedSum& sum) {
  if (part_count(jobs) == 1) return;
  const Matrices& result = jobs.product.result;
  const Matrices& partials = jobs.partials;
  const std::array<kernels::SumAxis, 4> axes{
      {{result.columns, 1, result.column_stride},
       {result.rows, partials.row_stride, result.row_stride},
       {result.count, partials.stride, result.stride},
       {part_count(jobs), result.count * partials.stride, 0}}};
  sum.issue(launcher, partials.data, result.data, axes);
}

}  // namespace structjit::ops::monarch
