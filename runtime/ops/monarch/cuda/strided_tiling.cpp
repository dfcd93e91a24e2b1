#include "runtime/ops/monarch/cuda/strided_tiling.hpp"

#include <algorithm>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/text.hpp"

namespace structjit::ops::monarch {
namespace {

using kernels::StridedTile;

constexpr int kGrain = 16;  // Of both extents of a tile.
constexpr int kLongestSide = 128;
constexpr int kReservedBytes = 1024;

int sum_bytes(DType dtype) { return size_of(accumulator_of(dtype)); }

/// A multiprocessor's clocks for one term of every sum of a job.
double clocks_per_depth(const StridedTile& tile, DType dtype) {
  const int rows = tile.left.extent;
  const int columns = tile.right.extent;
  const double multiply_adds_per_clock = is_16_bit(dtype) ? 1024 : is_complex(dtype) ? 32 : 128;
  const int copied = (rows + columns) * (1 + sum_bytes(dtype) / 2);
  const int read_by_warps = rows * tile.warps_across() + columns * tile.warps_down;
  // The elements' moves only partly overlap the arithmetic.
  return rows * columns / multiply_adds_per_clock + (copied + read_by_warps) / 50.0;
}

std::vector<StridedTile> allowed_tiles(const ProductShape& shape, DType dtype, const Config& config,
                                       const Target& target) {
  const int depth = config["depth"];
  const int left_in_line = shape.left == ProductShape::depth ? 1 : 0;
  const int right_in_line = shape.right == ProductShape::depth ? 1 : 0;
  std::vector<StridedTile> tiles;
  for (int down = 1; down <= StridedTile::kWarps; down *= 2) {
    const int across = StridedTile::kWarps / down;
    const int column_grain = is_16_bit(dtype) ? kGrain * across : std::max(8 * across, kGrain);
    for (int rows = kGrain * down; rows <= kLongestSide; rows += kGrain * down) {
      for (int columns = column_grain; columns <= kLongestSide; columns += column_grain) {
        const StridedTile tile{
            {rows, depth, left_in_line}, {columns, depth, right_in_line}, down, 2};
        if (rows * columns > config["sums"] * StridedTile::kThreads ||
            tile.shared_bytes(size_of(dtype)) > target.shared_memory_limit)
          break;
        tiles.push_back(tile);
      }
    }
  }
  return tiles;
}

/// The one that covers the product for the least work.
StridedTile best_tile(const ProductShape& shape, const BlockProblem& bucket, const Config& config,
                      const Target& target) {
  const auto tiles_along = [&](std::int64_t extent, int side) {
    if (extent != ProductShape::kBatch) return static_cast<double>(ceil_div(extent, side));
    // The mean over the bucket, whose rows are more than half of its number.
    return bucket.rows <= side ? 1 : 0.75 * static_cast<double>(bucket.rows) / side + 0.5;
  };
  const auto work_of = [&](const StridedTile& tile) {
    return tiles_along(shape.rows, tile.left.extent) *
           tiles_along(shape.columns, tile.right.extent) * clocks_per_depth(tile, bucket.dtype);
  };
  const std::vector<StridedTile> tiles = allowed_tiles(shape, bucket.dtype, config, target);
  if (tiles.empty())
    fail(ErrorCode::invalid_argument, "no tile fits the configuration ", to_string(config));
  return std::ranges::min(tiles, {}, work_of);
}

/// How many blocks the registers of a multiprocessor have room for.
int blocks_by_registers(const StridedTile& tile, DType dtype, bool tensor_cores) {
  constexpr int kRegisters = 1 << 16;
  const int parts = is_complex(dtype) ? 2 : 1;
  const int other_registers = 32 + 32 * parts;
  const int sum_words = tensor_cores && !is_16_bit(dtype) ? 2 * parts : sum_bytes(dtype) / 4;
  const int held = is_16_bit(dtype) ? (tile.left.extent + tile.right.extent) * tile.left.depth : 0;
  return std::max(kRegisters / (tile.left.extent * tile.right.extent * sum_words + held +
                                other_registers * StridedTile::kThreads),
                  1);
}

}  // namespace

StridedTiling::StridedTiling(const ProductShape& shape, const BlockProblem& bucket,
                             const Config& config, const Target& target)
    : dtype_(bucket.dtype),
      processors_(target.multiprocessors),
      tile_(best_tile(shape, bucket, config, target)),
      occupancy_(blocks_by_registers(tile_, dtype_, config["tensor_cores"] != 0)) {
  const auto fitting = [&](int stages) {
    StridedTile tile = tile_;
    tile.stages = stages;
    return (target.shared_memory_limit + kReservedBytes) /
           (tile.shared_bytes(size_of(dtype_)) + kReservedBytes);
  };
  occupancy_ = std::min(occupancy_, fitting(tile_.stages));
  while (tile_.stages < config["stages"] && fitting(tile_.stages + 1) >= std::min(occupancy_, 3))
    ++tile_.stages;
  occupancy_ = std::min(occupancy_, fitting(tile_.stages));
}

int StridedTiling::shared_bytes() const { return tile_.shared_bytes(size_of(dtype_)); }

double StridedTiling::clocks(std::int64_t tiles, std::int64_t depth) const {
  return static_cast<double>(tiles * depth) * clocks_per_depth(tile_, dtype_) / processors_;
}

std::int64_t StridedTiling::k_per_split(std::int64_t tiles, std::int64_t depth,
                                        double launch_clocks) const {
  constexpr std::int64_t kLongestSum = 1 << 13;
  constexpr double kClocksToLaunch = 5000;
  constexpr double kClocksInStep = 300;  // A block's own latency, which other blocks can hide.
  constexpr double kBytesPerClock = 600;
  const double others = launch_clocks - clocks(tiles, depth);
  const auto time_of = [&](std::int64_t parts) {
    const auto terms = static_cast<double>(ceil_div(depth, parts));
    const std::int64_t blocks = ceil_div(tiles * parts, processors_);
    const double working = static_cast<double>(blocks) * clocks_per_depth(tile_, dtype_);
    const double waiting =
        static_cast<double>(ceil_div(blocks, occupancy_)) * kClocksInStep / tile_.left.depth;
    const auto bytes = static_cast<double>(parts * tiles * tile_.left.extent * tile_.right.extent *
                                           sum_bytes(dtype_));
    return std::max(terms * (working + waiting), others / 2) +
           (parts > 1 ? kClocksToLaunch + bytes / kBytesPerClock : 0);
  };
  std::int64_t best = ceil_div(depth, kLongestSum);
  for (int blocks = 1; blocks <= occupancy_; ++blocks) {
    const std::int64_t parts = std::int64_t{blocks} * processors_ / tiles;
    if (parts > best && time_of(parts) < time_of(best)) best = parts;
  }
  return round_up(ceil_div(depth, best), tile_.left.depth);
}

}  // namespace structjit::ops::monarch
