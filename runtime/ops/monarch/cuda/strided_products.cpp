#include "runtime/ops/monarch/cuda/strided_products.hpp"

#include <algorithm>
#include <limits>
#include <span>

#include "runtime/engine/kernel_source.hpp"
#include "runtime/ops/monarch/product_jobs.hpp"

namespace structjit::ops::monarch {
namespace {

using kernels::Matrices;
using kernels::ProductJobs;

/// Whether the columns are contiguous, where the kernel walks along the rows.
bool is_turned(const Matrices& matrices) {
  return matrices.row_stride == 1 && matrices.column_stride != 1 && matrices.rows > 1 &&
         matrices.columns > 1;
}

}  // namespace

StridedProducts::StridedProducts(std::initializer_list<ProductShape> shapes,
                                 const BlockProblem& bucket, const Config& config,
                                 const Target& target, const AddKernel& add)
    : dtype_(bucket.dtype),
      staging_{add(staging_kernel(dtype_)), dtype_},
      sum_{add(strided_sum_kernel(dtype_, target)), DeviceKind::cuda, dtype_} {
  kernels::StridedTiles tiles;
  int occupancy = std::numeric_limits<int>::max();
  int shared_bytes = 0;
  for (const ProductShape& shape : shapes) {
    const StridedTiling& tiling = tilings_.emplace_back(shape, bucket, config, target);
    tiles.at[tiles.count++] = tiling.tile();
    occupancy = std::min(occupancy, tiling.occupancy());
    shared_bytes = std::max(shared_bytes, tiling.shared_bytes());
  }
  Kernel kernel = KernelSource()
                      .type("Data", dtype_)
                      .numbers("kTiles", "StridedTiles", tiles)
                      .flag("kTensorCores", config["tensor_cores"] != 0)
                      .number("kOccupancy", occupancy)
                      .instantiate("monarch/cuda/strided_product.hpp", "StridedProducts",
                                   "blockdiag_strided", kernels::StridedTile::kThreads);
  kernel.dynamic_shared_bytes = shared_bytes;
  kernel_ = add(std::move(kernel));
}

Matrices StridedProducts::straightened(Launcher& launcher, const Matrices& side,
                                       const kernels::StridedSide& wanted) const {
  const auto turn = [&](const Matrices& matrices) {
    return wanted.k_major != 0 ? matrices : matrices.each_transposed();
  };
  return is_turned(turn(side)) ? turn(staging_.input(launcher, turn(side))) : side;
}

void StridedProducts::issue(
    Launcher& launcher,
    std::initializer_list<std::optional<kernels::ProductArguments>> products) const {
  const std::span given(products);
  kernels::StridedArguments arguments{};
  double all_clocks = 0;
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (const auto& product = given[i]) {
      const kernels::StridedTile& tile = tilings_[i].tile();
      arguments.jobs[i] =
          cut_into_tiles(*product, {tile.left.extent, tile.right.extent}, 1, DeviceKind::cuda);
      all_clocks += tilings_[i].clocks(tile_count(arguments.jobs[i]), product->depth());
    }
  }

  std::int64_t blocks = 0;
  for (std::size_t i = 0; i < given.size(); ++i) {
    ProductJobs& jobs = arguments.jobs[i];
    arguments.first_blocks[i] = static_cast<kernels::u32>(blocks);
    if (tile_count(jobs) == 0) continue;
    kernels::ProductArguments& product = jobs.product;
    product.left = straightened(launcher, product.left, tilings_[i].tile().left);
    product.right = straightened(launcher, product.right, tilings_[i].tile().right);
    cut_into_parts(launcher, jobs,
                   tilings_[i].k_per_split(tile_count(jobs), jobs.k_per_split, all_clocks), dtype_);
    if (part_count(jobs) == 1 && is_turned(product.result)) {
      const std::int64_t columns = product.result.columns;
      product.result = staging_.output(launcher, product.result);
      product.result.columns = columns;  // Staging adds a few, which have no bias.
    }
    blocks += tile_count(jobs) * part_count(jobs);
  }
  launcher.launch(kernel_, {blocks}, &arguments);

  for (std::size_t i = 0; i < given.size(); ++i) {
    const auto& product = given[i];
    const ProductJobs& jobs = arguments.jobs[i];
    if (!product || tile_count(jobs) == 0) continue;
    add_up_parts(launcher, jobs, sum_);
    if (part_count(jobs) == 1 && is_turned(product->result))
      staging_.finish(launcher, jobs.product.result, product->result);
  }
}

}  // namespace structjit::ops::monarch
