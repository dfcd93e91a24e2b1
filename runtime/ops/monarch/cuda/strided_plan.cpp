#include <algorithm>
#include <initializer_list>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "kit/gemm/arguments.hpp"
#include "runtime/engine/config.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/kernel.hpp"
#include "runtime/ops/common/staging.hpp"
#include "runtime/ops/common/strided_sum.hpp"
#include "runtime/ops/monarch/products.hpp"
#include "runtime/ops/monarch/schema.hpp"

// Both passes under a GPU's Config "strided", in one launch for each factor.
namespace structjit::ops::monarch {
namespace {

using kernels::GemmJobs;
using kernels::Matrices;
using kernels::Matrix;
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

/// The size of a batched product's jobs under a GPU's Config "strided", from a rough model of their
/// time.
class StridedTiling {
 public:
  StridedTiling(const ProductShape& shape, const BlockProblem& bucket, const Config& config,
                const Target& target)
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

  [[nodiscard]] const kernels::StridedTile& tile() const { return tile_; }
  [[nodiscard]] int occupancy() const { return occupancy_; }
  [[nodiscard]] int shared_bytes() const { return tile_.shared_bytes(size_of(dtype_)); }

  /// If the work were spread evenly over the GPU.
  [[nodiscard]] double clocks(std::int64_t tiles, std::int64_t depth) const {
    return static_cast<double>(tiles * depth) * clocks_per_depth(tile_, dtype_) / processors_;
  }

  /// Split-K, as for Tiling::k_per_split. `launch_clocks` are those of all
  /// the products in the launch.
  [[nodiscard]] std::int64_t k_per_split(std::int64_t tiles, std::int64_t depth,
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
      const auto bytes = static_cast<double>(parts * tiles * tile_.left.extent *
                                             tile_.right.extent * sum_bytes(dtype_));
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

 private:
  DType dtype_;
  int processors_;
  kernels::StridedTile tile_;
  int occupancy_;
};

/// Whether the columns are contiguous, where the kernel walks along the rows.
bool is_turned(const Matrices& matrices) {
  return matrices.row_stride == 1 && matrices.column_stride != 1 && matrices.rows > 1 &&
         matrices.columns > 1;
}

/// A few independent batched products in one launch, so that together they fill the GPU.
class StridedProducts {
 public:
  /// Those with the longest jobs should come first.
  StridedProducts(std::initializer_list<ProductShape> shapes, const BlockProblem& bucket,
                  const Config& config, const Target& target, const AddKernel& add)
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
    KernelInstance kernel = KernelSource()
                                .type("Data", dtype_)
                                .numbers("kTiles", "StridedTiles", tiles)
                                .flag("kTensorCores", config["tensor_cores"] != 0)
                                .number("kOccupancy", occupancy)
                                .instantiate("kit/gemm/strided_gemm.hpp", "GroupedGemm",
                                             "blockdiag_strided", kernels::StridedTile::kThreads);
    kernel.dynamic_shared_bytes = shared_bytes;
    kernel_ = add(std::move(kernel));
  }

  /// One for each shape. Any may be left out.
  void issue(Launcher& launcher,
             std::initializer_list<std::optional<kernels::GemmArguments>> products) const {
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
      GemmJobs& jobs = arguments.jobs[i];
      arguments.first_blocks[i] = static_cast<kernels::u32>(blocks);
      if (tile_count(jobs) == 0) continue;
      kernels::GemmArguments& product = jobs.product;
      product.left = straightened(launcher, product.left, tilings_[i].tile().left);
      product.right = straightened(launcher, product.right, tilings_[i].tile().right);
      cut_into_parts(launcher, jobs,
                     tilings_[i].k_per_split(tile_count(jobs), jobs.k_per_split, all_clocks),
                     dtype_);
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
      const GemmJobs& jobs = arguments.jobs[i];
      if (!product || tile_count(jobs) == 0) continue;
      add_up_parts(launcher, jobs, sum_);
      if (part_count(jobs) == 1 && is_turned(product->result))
        staging_.finish(launcher, jobs.product.result, product->result);
    }
  }

 private:
  [[nodiscard]] kernels::Matrices straightened(Launcher& launcher, const kernels::Matrices& side,
                                               const kernels::StridedSide& wanted) const {
    const auto turn = [&](const Matrices& matrices) {
      return wanted.k_major != 0 ? matrices : matrices.each_transposed();
    };
    return is_turned(turn(side)) ? turn(staging_.input(launcher, turn(side))) : side;
  }

  DType dtype_;
  std::vector<StridedTiling> tilings_;
  std::size_t kernel_ = 0;
  Staging staging_;
  StridedSum sum_;
};

class StridedPlan final : public Plan {
 public:
  StridedPlan(const BlockProblem& bucket, const Config& config, const Target& target)
      : bucket_(bucket),
        transposes_(bucket.monarch && config["interleaves"] == 0),
        staging_{add(staging_kernel(bucket.dtype)), bucket.dtype} {
    const auto add_launch = [&](std::initializer_list<ProductShape> shapes) {
      launches_.emplace_back(shapes, bucket, config, target,
                             [this](KernelInstance kernel) { return add(std::move(kernel)); });
    };
    const ProductShapes shapes(bucket, transposes_);
    if (!bucket.monarch && !bucket.backward) {
      add_launch({shapes.first_by_rows});
    } else if (!bucket.monarch) {
      add_launch({shapes.of_first, shapes.of_x});
    } else if (!bucket.backward) {
      add_launch({shapes.first_by_features});
      add_launch({transposes_ ? shapes.second_by_features : shapes.second_by_rows});
    } else {
      add_launch({shapes.first_by_features, shapes.of_middle});
      add_launch({shapes.of_second, shapes.of_first, shapes.of_x});
    }
  }

  void issue(const void* operands, Launcher& launcher) const override {
    const auto& call = *static_cast<const BlockCall*>(operands);
    const Products products{bucket_, call};
    if (!bucket_.monarch && !bucket_.backward) {
      launches_[0].issue(launcher, {products.first_by_rows()});
    } else if (!bucket_.monarch) {
      launches_[0].issue(launcher, {products.of_first(call.y), products.of_x(call.y)});
    } else if (!bucket_.backward) {
      monarch_forward(launcher, call);
    } else {
      monarch_backward(launcher, call);
    }
    apply_any_epilogue(launcher, bucket_, call);
  }

 private:
  void monarch_forward(Launcher& launcher, const BlockCall& call) const {
    const Products products{bucket_, call};
    const Matrix middle =
        call.middle ? *call.middle : by_features(launcher, call.x.rows, bucket_.middle_features());
    launches_[0].issue(launcher, {products.first_by_features(middle)});
    if (transposes_) {
      const Matrix y = by_features(launcher, call.x.rows, bucket_.out_features());
      launches_[1].issue(launcher, {products.second_by_features(middle, y)});
      staging_.copy(launcher, y, call.y);
    } else {
      launches_[1].issue(launcher, {products.second_by_rows(middle, call.y)});
    }
  }

  void monarch_backward(Launcher& launcher, const BlockCall& call) const {
    const Products products{bucket_, call};
    Matrix grad_y = call.y;
    if (transposes_) {
      grad_y = by_features(launcher, call.y.rows, bucket_.out_features());
      staging_.copy(launcher, call.y, grad_y);
    }
    Matrix middle = call.middle.value_or(Matrix{});
    std::optional<kernels::GemmArguments> middle_again;
    if (call.grad_second && !call.middle) {
      middle = by_features(launcher, call.x.rows, bucket_.middle_features());
      middle_again = products.first_by_features(middle);
    }
    Matrix grad_middle{};
    std::optional<kernels::GemmArguments> of_middle;
    if (call.grad_first || call.grad_x) {
      grad_middle = by_features(launcher, call.x.rows, bucket_.middle_features());
      of_middle = products.of_middle(grad_y, grad_middle);
    }
    launches_[0].issue(launcher, {middle_again, of_middle});
    launches_[1].issue(launcher, {products.of_second(grad_y, middle),
                                  products.of_first(grad_middle), products.of_x(grad_middle)});
  }

  /// Each feature starts on a sector.
  Matrix by_features(Launcher& launcher, std::int64_t rows, std::int64_t features) const {
    constexpr int kSectorBytes = 32;
    const int size = size_of(bucket_.dtype);
    const std::int64_t pitch = round_up(rows, kSectorBytes / size);
    return {launcher.scratch(pitch * features * size), rows, features, 1, pitch};
  }

  BlockProblem bucket_;
  bool transposes_;
  Staging staging_;
  std::vector<StridedProducts> launches_;
};

}  // namespace

std::unique_ptr<const Plan> strided_plan(const BlockProblem& bucket, const Config& config,
                                         const Target& target) {
  return std::make_unique<StridedPlan>(bucket, config, target);
}

}  // namespace structjit::ops::monarch
