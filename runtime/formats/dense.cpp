#include "runtime/formats/dense.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "core/dtype.hpp"
#include "core/tensor_checks.hpp"
#include "core/text.hpp"

namespace structjit::ops::block_sparse {
namespace {

class DenseMatrix {
 public:
  explicit DenseMatrix(const TensorView<const void>& view)
      : view_(view), extents_(matrix_extents(view.shape())) {
    if (view.device() != Device::cpu()) {
      fail(ErrorCode::invalid_argument, "dense is on ", view.device(),
           ", but conversions read host memory; download it first");
    }
    Argument argument("dense", &view);
    check_view(argument, view.device());
    if (is_complex(view.dtype())) {
      fail(ErrorCode::invalid_type, "dense is ", view.dtype(), ", but must be real");
    }
  }

  [[nodiscard]] Extents extents() const { return extents_; }

  [[nodiscard]] Entry at(std::int64_t row, std::int64_t column) const {
    const std::int64_t offset = row * view_.strides()[0] + column * view_.strides()[1];
    return {static_cast<std::int32_t>(row), static_cast<std::int32_t>(column),
            read_element(view_.dtype(), view_.data(), offset).real()};
  }

 private:
  TensorView<const void> view_;
  Extents extents_;
};

struct WeighedTile {
  double weight;  ///< The sum of its absolute values.
  BlockPosition position;
};

/// In row-major order. A tile with a NaN is always among them, and is as heavy as any.
std::vector<WeighedTile> tiles_above(double threshold, const DenseMatrix& dense, int tile) {
  const Extents extents = dense.extents();
  const Extents grid = Layout{extents, tile}.grid();
  std::vector<WeighedTile> tiles;
  if (grid.rows == 0 || grid.columns == 0) return tiles;
  for (std::int32_t block_row = 0; block_row < grid.rows; ++block_row) {
    std::vector<double> weights(grid.columns);
    const std::int64_t first = std::int64_t{block_row} * tile;
    for (std::int64_t row = first; row < std::min(first + tile, extents.rows); ++row) {
      for (std::int32_t column = 0; column < extents.columns; ++column) {
        weights[column / tile] += std::fabs(dense.at(row, column).value);
      }
    }
    for (std::int32_t block_column = 0; block_column < grid.columns; ++block_column) {
      const double weight = weights[block_column];
      if (weight <= threshold) continue;
      tiles.push_back({std::isnan(weight) ? std::numeric_limits<double>::infinity() : weight,
                       {block_row, block_column}});
    }
  }
  return tiles;
}

/// Of tiles that weigh the same, the earlier ones stay.
void keep_heaviest(std::vector<WeighedTile>& tiles, std::int64_t count) {
  if (count >= std::ssize(tiles)) return;
  std::ranges::nth_element(tiles, tiles.begin() + count, {}, [](const WeighedTile& tile) {
    return std::pair(-tile.weight, tile.position);
  });
  tiles.resize(count);
}

}  // namespace

Entries nonzeros_of(const TensorView<const void>& dense) {
  const DenseMatrix matrix(dense);
  std::vector<Entry> list;
  for (std::int64_t row = 0; row < matrix.extents().rows; ++row) {
    for (std::int64_t column = 0; column < matrix.extents().columns; ++column) {
      if (const Entry entry = matrix.at(row, column); entry.value != 0) list.push_back(entry);
    }
  }
  return {matrix.extents(), std::move(list)};
}

Tiles prune(const TensorView<const void>& dense, const PruningOptions& options, DType dtype) {
  check_tile_size(options.tile);
  if (std::isnan(options.threshold)) fail(ErrorCode::invalid_argument, "threshold is NaN");
  if (std::isnan(options.keep) || options.keep < 0 || options.keep > 1) {
    fail(ErrorCode::invalid_argument, "keep is ", options.keep, ", but must be from 0 to 1");
  }
  const DenseMatrix matrix(dense);
  const Extents grid = Layout{matrix.extents(), options.tile}.grid();
  std::vector<WeighedTile> kept = tiles_above(options.threshold, matrix, options.tile);
  keep_heaviest(kept, std::llround(options.keep * static_cast<double>(grid.rows * grid.columns)));

  std::vector<BlockPosition> blocks(kept.size());
  std::ranges::transform(kept, blocks.begin(), &WeighedTile::position);
  Tiles tiles =
      Tiles::zeros(arrange(matrix.extents(), options.tile, blocks, options.order).layout, dtype);
  tiles.for_each_value([&](const Entry& place, std::int64_t index) {
    store_rounded(dtype, tiles.values.data(), index, matrix.at(place.row, place.column));
  });
  return tiles;
}

}  // namespace structjit::ops::block_sparse
