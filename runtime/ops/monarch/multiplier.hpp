#pragma once

#include <optional>

#include "monarch/arguments.hpp"
#include "runtime/ops/common/staging.hpp"
#include "runtime/ops/common/strided_sum.hpp"
#include "runtime/ops/common/tiling.hpp"
#include "runtime/ops/monarch/product_shape.hpp"

namespace structjit::ops::monarch {

/// The kernels of one batched product, under one of product_plan's Configs.
class Multiplier {
 public:
  Multiplier(const ProductShape& shape, DType dtype, const Config& config, const Target& target,
             const AddKernel& add);

  /// If the shape has a series, the rows that the results make together must be packed.
  void issue(Launcher& launcher, const kernels::ProductArguments& product) const;

 private:
  [[nodiscard]] bool sums_batch() const { return shape_.terms == ProductShape::kBatch; }
  [[nodiscard]] std::int64_t k_per_split(std::int64_t tiles, std::int64_t depth) const;
  void launch_tiles(Launcher& launcher, kernels::ProductJobs jobs, std::int64_t count) const;

  ProductShape shape_;
  DType dtype_;
  int tile_rows_ = 0;
  int tile_columns_ = 0;
  std::optional<Tiling> tiling_;  ///< Absent on the CPU.
  std::size_t kernel_ = 0;
  Staging staging_{};
  StridedSum sum_{};
};

}  // namespace structjit::ops::monarch
