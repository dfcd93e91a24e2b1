#pragma once

#include "monarch/arguments.hpp"
#include "runtime/engine/config.hpp"
#include "runtime/kernel.hpp"
#include "runtime/ops/monarch/product_shape.hpp"
#include "runtime/ops/monarch/schema.hpp"

namespace structjit::ops::monarch {

/// The size of a batched product's jobs under a GPU's Config "strided", from a rough model of their
/// time.
class StridedTiling {
 public:
  StridedTiling(const ProductShape& shape, const BlockProblem& bucket, const Config& config,
                const Target& target);

  [[nodiscard]] const kernels::StridedTile& tile() const { return tile_; }
  [[nodiscard]] int occupancy() const { return occupancy_; }
  [[nodiscard]] int shared_bytes() const;

  /// If the work were spread evenly over the GPU.
  [[nodiscard]] double clocks(std::int64_t tiles, std::int64_t depth) const;

  /// Split-K, as for Tiling::k_per_split. `launch_clocks` are those of all
  /// the products in the launch.
  [[nodiscard]] std::int64_t k_per_split(std::int64_t tiles, std::int64_t depth,
                                         double launch_clocks) const;

 private:
  DType dtype_;
  int processors_;
  kernels::StridedTile tile_;
  int occupancy_;
};

}  // namespace structjit::ops::monarch
