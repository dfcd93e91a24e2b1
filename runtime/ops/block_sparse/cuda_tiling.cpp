#include "runtime/ops/block_sparse/cuda_tiling.hpp"

#include <algorithm>
#include <limits>

#include "runtime/core/text.hpp"

namespace structjit::block_sparse {

int stage_bytes(DType dtype, int tile, int columns, int depth) {
  return std::max(tile * depth * size_of(dtype), 1024) + columns * depth * size_of(dtype);
}

Tiling::Tiling(DType dtype, int tile, Side left, Side right, const Config& config,
               const Target& target)
    : dtype_(dtype),
      tile_(tile),
      left_(left),
      right_(right),
      config_(config),
      by_groups_(config.kernel == "wgmma"),
      tensor_cores_(config.kernel != "fma"),
      columns_(config["columns"]),
      depth_(config["depth"]),
      cluster_(by_groups_ ? config["cluster"] : 1),
      resident_blocks_(
          by_groups_ ? config["resident"] * target.multiprocessors / cluster_ * cluster_ : 0) {}

Kernel Tiling::instantiate(KernelSource source, std::string_view job, std::string_view name) const {
  const int stages = config_["stages"];
  source.number("kColumns", columns_).number("kDepth", depth_).number("kStages", stages);
  Kernel kernel;
  if (by_groups_) {
    constexpr int kBarrierBytes = 16;
    const int groups = std::max(tile_ / 64, 1) * columns_ / config_["group_columns"];
    kernel = source.number("kGroupColumns", config_["group_columns"])
                 .cluster(cluster_)
                 .instantiate("block_sparse/cuda/by_groups.hpp", concat(job, "ByGroups"), name,
                              128 * groups + 32);
    kernel.dynamic_shared_bytes = stages * kBarrierBytes;
  } else {
    const int warps = tile_ / config_["warp_rows"] * columns_ / config_["warp_columns"];
    kernel = source.flag("kTensorCores", tensor_cores_)
                 .number("kOccupancy", config_["occupancy"])
                 .number("kWarpRows", config_["warp_rows"])
                 .number("kWarpColumns", config_["warp_columns"])
                 .instantiate("block_sparse/cuda/by_warps.hpp", concat(job, "ByWarps"), name,
                              32 * warps);
  }
  kernel.dynamic_shared_bytes += stages * stage_bytes(dtype_, tile_, columns_, depth_);
  return kernel;
}

double Tiling::seconds_per_depth() const {
  constexpr double kBytesPerSecond = 55e9;
  const double multiply_adds_per_second = tensor_cores_ ? 2.5e12 : 0.15e12;
  return std::max((tile_ + columns_) * size_of(dtype_) / kBytesPerSecond,
                  tile_ * columns_ / multiply_adds_per_second);
}

void Tiling::describe(Launcher& launcher, const kernels::Matrix& source, Side side, int sharers,
                      kernels::TensorMap& map) const {
  constexpr int kLongestChunk = 64;
  constexpr int kMostLines = 256;
  if (!by_groups_ || source.rows == 0 || source.columns == 0) return;
  launcher.describe(
      {.data = source.data,
       .rank = 2,
       .extents = {source.columns, source.rows},
       .strides = {source.rows == 1 ? source.columns : source.row_stride},
       .length = std::min(side.depth_in_line ? depth_ : side.piece, kLongestChunk),
       .lines = std::min((side.depth_in_line ? side.piece : depth_) / sharers, kMostLines)},
      map);
}

Grid Tiling::grid_for(std::int64_t jobs) const {
  // Too many jobs to number become too many blocks, which the Launcher reports.
  const bool one_each = resident_blocks_ == 0 || jobs > std::numeric_limits<int>::max();
  return {one_each ? jobs : std::min(jobs, resident_blocks_)};
}

}  // namespace structjit::block_sparse
