#include "runtime/ops/monarch/multiplier.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/dtype.hpp"
#include "runtime/ops/monarch/product_jobs.hpp"

namespace structjit::ops::monarch {
namespace {

using kernels::Matrices;
using kernels::ProductJobs;

constexpr std::string_view kName = "blockdiag_product";

int fitted(std::int64_t extent, int least, int most) {
  return static_cast<int>(std::clamp<std::int64_t>(ceil_power_of_two(extent), least, most));
}

/// The Config gives the largest job, and each product takes no more of it than it can fill.
Tiling tiling_for(const ProductShape& shape, DType dtype, const Config& largest,
                  const Target& target) {
  const bool uses_wgmma = largest.kernel == "wgmma";
  const Tier tier = largest.kernel == "fma" ? Tier::portable : Tier::mma;
  const JobShape job{dtype, fitted(shape.rows, uses_wgmma ? 64 : 32, largest["rows"]),
                     fitted(shape.columns, 32, largest["columns"]),
                     uses_wgmma          ? fitted(shape.terms, 32, 64)
                     : tier == Tier::mma ? 32
                                         : 16};
  const int blocks = job.tile == 64 || job.columns <= 64 ? 2 : 1;
  return {dtype,
          job.tile,
          {"monarch/cuda/product_job.hpp",
           "ProductJob",
           {shape.left, job.tile},
           {shape.right, job.columns},
           true,
           shape.series},
          uses_wgmma ? warpgroup_gemm_config(job, blocks, 1, target)
                     : multistage_gemm_config(job, tier, target),
          target};
}

}  // namespace

Multiplier::Multiplier(const ProductShape& shape, DType dtype, const Config& config,
                       const Target& target, const AddKernel& add)
    : shape_(shape), dtype_(dtype) {
  KernelSource source = KernelSource().type("Data", dtype);
  if (target.kind == DeviceKind::cpu) {
    const int lanes = target.vector_bytes / real_size_of(dtype);
    // A tall tile spreads the cost of packing its columns. Its sums lie on the stack.
    tile_rows_ = is_complex(dtype) ? 128 : 256;
    tile_columns_ = kernels::kVectorsInTile * lanes;
    kernel_ = add(source.number("kLanes", lanes)
                      .number("kTileRows", tile_rows_)
                      .number("kRegisters", vector_registers_of(target))
                      .instantiate("monarch/cpu/product.hpp", "StridedProduct", kName));
  } else {
    tiling_ = tiling_for(shape, dtype, config, target);
    tile_rows_ = tiling_->tile();
    tile_columns_ = tiling_->columns();
    source.number("kTile", tile_rows_)
        .number("kSeries", shape.series)
        .flag("kAKMajor", shape.left)
        .flag("kBKMajor", shape.right)
        .flag("kRowsAreBatch", shape.rows == ProductShape::kBatch)
        .flag("kSumsBatch", sums_batch());
    kernel_ = add(tiling_->instantiate(source, kName));
    staging_ = {add(staging_kernel(dtype)), dtype};
  }
  if (sums_batch()) sum_ = {add(strided_sum_kernel(dtype, target)), target.kind, dtype};
}

std::int64_t Multiplier::k_per_split(std::int64_t tiles, std::int64_t depth) const {
  if (!sums_batch()) return depth;
  if (tiling_) return tiling_->k_per_split(tiles, depth);
  constexpr int kWantedJobs = 64;           // The CPU's parts must not depend on its threads.
  constexpr std::int64_t kShortest = 2048;  // A shorter one costs more to add up than it gains.
  constexpr std::int64_t kLongest = 8192;   // It bounds the rounding error.
  return std::clamp(round_up(depth * tiles / kWantedJobs, kShortest), kShortest, kLongest);
}

void Multiplier::issue(Launcher& launcher, const kernels::ProductArguments& product) const {
  const Matrices& result = product.result;
  ProductJobs jobs = cut_into_tiles(product, {tile_rows_, tile_columns_}, shape_.series,
                                    tiling_ ? DeviceKind::cuda : DeviceKind::cpu);
  const std::int64_t tiles = tile_count(jobs);
  if (tiles == 0) return;
  const std::int64_t depth = jobs.k_per_split;
  cut_into_parts(launcher, jobs, k_per_split(tiles, depth), dtype_);
  const std::int64_t parts = part_count(jobs);
  const bool stages_result = tiling_ && parts == 1 && shape_.series == 1;
  if (stages_result) jobs.product.result = staging_.output(launcher, result);

  if (tiling_) {
    launch_tiles(launcher, jobs, tiles * parts);
  } else {
    // In rows of a tile times terms. Storing a row takes about as long as 16 terms.
    constexpr std::int64_t kWorkForTask = 1 << 14;
    const std::int64_t work = std::min<std::int64_t>(result.rows, tile_rows_) *
                              (std::min<std::int64_t>(depth, jobs.k_per_split) + 16);
    launcher.launch(kernel_, {tiles * parts, ceil_div(kWorkForTask, work)}, &jobs);
  }

  if (stages_result) staging_.finish(launcher, jobs.product.result, result);
  add_up_parts(launcher, jobs, sum_);
}

void Multiplier::launch_tiles(Launcher& launcher, ProductJobs jobs, std::int64_t count) const {
  const auto lines_of = [&](const Matrices& side, ProductShape::Along along) {
    return staging_.input(launcher, along == ProductShape::depth ? side : side.each_transposed());
  };
  jobs.parking = launcher.scratch(tiling_->grid_for(count).blocks * (shape_.series - 1) *
                                  tile_rows_ * tile_columns_ * size_of(dtype_));
  kernels::TiledArguments<ProductJobs> arguments{{},
                                                 {},
                                                 lines_of(jobs.product.left, shape_.left),
                                                 lines_of(jobs.product.right, shape_.right),
                                                 jobs,
                                                 0};
  tiling_->launch(launcher, kernel_, count, arguments);
}

}  // namespace structjit::ops::monarch
