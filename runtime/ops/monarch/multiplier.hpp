#pragma once

#include <functional>
#include <optional>

#include "monarch/arguments.hpp"
#include "runtime/ops/common/staging.hpp"
#include "runtime/ops/common/strided_sum.hpp"
#include "runtime/ops/common/tiling.hpp"

namespace structjit::monarch {

/// What is known of a batched product before the call. One of its extents is the batch.
struct ProductShape {
  static constexpr std::int64_t kBatch = std::int64_t{1} << 40;

  /// Which axis of a side is expected to be contiguous.
  enum Along : bool { extent, depth };

  std::int64_t rows;
  Along left;
  std::int64_t columns;
  Along right;
  std::int64_t terms;
  int series = 1;  ///< See kernels::ProductJob.
};

/// The kernels of one batched product, under one of product_plan's Configs.
class Multiplier {
 public:
  using AddKernel = std::function<std::size_t(Kernel)>;

  Multiplier(const ProductShape& shape, DType dtype, const Config& config, const Target& target,
             const AddKernel& add);

  /// If the shape has a series, the rows that the results make together must be packed.
  void issue(Launcher& launcher, const kernels::ProductArguments& product) const;

 private:
  [[nodiscard]] bool sums_batch() const { return shape_.terms == ProductShape::kBatch; }
  [[nodiscard]] std::int64_t part_depth(std::int64_t tiles, std::int64_t depth) const;
  void launch_tiles(Launcher& launcher, kernels::ProductJobs jobs, std::int64_t count) const;

  ProductShape shape_;
  DType dtype_;
  int wanted_jobs_;
  std::int64_t shortest_part_;  ///< Of the depth. A shorter one costs more to add up than it gains.
  int tile_rows_ = 0;
  int tile_columns_ = 0;
  std::optional<Tiling> tiling_;  ///< Absent for "strided".
  std::size_t kernel_ = 0;
  Staging staging_{};
  StridedSum sum_{};
};

}  // namespace structjit::monarch
