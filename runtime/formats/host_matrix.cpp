#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include <structjit/sparse_formats.hpp>

#include "cache/document.hpp"
#include "cache/files.hpp"
#include "core/dtype.hpp"
#include "core/tensor_checks.hpp"
#include "core/text.hpp"
#include "runtime/formats/matrix_market.hpp"
#include "runtime/formats/pattern_state.hpp"
#include "runtime/formats/saved_matrix.hpp"
#include "runtime/formats/tiles.hpp"

namespace structjit::detail {

using namespace ops::block_sparse;

namespace {

// Conversions from a dense matrix of any real type and strides, in host memory.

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

/// Keeps the tiles that `options` asks for, unchanged. Its tile size is not the automatic one.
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

// Conversions from and to COO and BSR arrays. CSR is BSR with blocks of 1 by 1.

std::int64_t index_below(std::int64_t limit, std::string_view name, IndexSpan indices,
                         std::int64_t position) {
  const std::int64_t index = indices[position];
  if (index < 0 || index >= limit) {
    fail(ErrorCode::invalid_argument, name, "[", position, "] is ", index,
         ", which is out of range; it must be at least 0 and less than ", limit);
  }
  return index;
}

Entry entry_of(std::int64_t row, std::int64_t column, ValueSpan values, std::int64_t position) {
  return {static_cast<std::int32_t>(row), static_cast<std::int32_t>(column),
          read_element(values.dtype(), values.data(), position).real()};
}

void check_real(ValueSpan values) {
  if (!is_complex(values.dtype()) && is_arithmetic(values.dtype())) return;
  fail(ErrorCode::invalid_type, "values is ", values.dtype(),
       ", but must be f32, f64, f16 or bf16");
}

Extents dividing_block(const Dims& block_shape, Extents extents) {
  const auto divides = [](std::int64_t part, std::int64_t whole) {
    return part > 0 && part <= kLargestExtent && whole % part == 0;
  };
  if (block_shape.size() != 2 || !divides(block_shape[0], extents.rows) ||
      !divides(block_shape[1], extents.columns)) {
    fail(ErrorCode::invalid_argument, "the blocks have shape ", block_shape,
         ", which must divide the matrix's ", Dims{extents.rows, extents.columns});
  }
  return {block_shape[0], block_shape[1]};
}

void check_row_pointers(IndexSpan pointers, std::int64_t rows, std::int64_t blocks) {
  if (pointers.size() != rows + 1) {
    fail(ErrorCode::invalid_argument, "row_pointers has ", pointers.size(), " elements, but needs ",
         rows + 1);
  }
  if (pointers[0] != 0) {
    fail(ErrorCode::invalid_argument, "row_pointers starts at ", pointers[0], ", not at 0");
  }
  for (std::int64_t row = 1; row <= rows; ++row) {
    if (pointers[row] < pointers[row - 1]) {
      fail(ErrorCode::invalid_argument, "row_pointers decreases from ", pointers[row - 1], " to ",
           pointers[row], " at element ", row);
    }
  }
  if (pointers[rows] != blocks) {
    fail(ErrorCode::invalid_argument, "row_pointers ends at ", pointers[rows], ", but columns has ",
         blocks, " elements");
  }
}

/// Zeros are left out, unless the blocks are the tiles themselves, so that the pattern survives.
Entries entries_for(const Tiles& tiles, Extents block) {
  return tiles.entries(block == Extents{tiles.layout.tile, tiles.layout.tile});
}

Entries entries_of_coo(const Dims& shape, IndexSpan rows, IndexSpan columns, ValueSpan values) {
  const Extents extents = matrix_extents(shape);
  check_real(values);
  if (rows.size() != values.size() || columns.size() != values.size()) {
    fail(ErrorCode::invalid_argument, "rows, columns and values have ", rows.size(), ", ",
         columns.size(), " and ", values.size(), " elements, but must have the same number");
  }
  std::vector<Entry> list;
  list.reserve(values.size());
  for (std::int64_t i = 0; i < values.size(); ++i) {
    const std::int64_t row = index_below(extents.rows, "rows", rows, i);
    list.push_back(entry_of(row, index_below(extents.columns, "columns", columns, i), values, i));
  }
  return {extents, std::move(list)};
}

Entries entries_of_bsr(const Dims& shape, const Dims& block_shape, IndexSpan row_pointers,
                       IndexSpan columns, ValueSpan values) {
  const Extents extents = matrix_extents(shape);
  const Extents block = dividing_block(block_shape, extents);
  const Extents grid{extents.rows / block.rows, extents.columns / block.columns};
  const std::int64_t area = block.rows * block.columns;
  check_real(values);
  check_row_pointers(row_pointers, grid.rows, columns.size());
  if (values.size() % area != 0 || values.size() / area != columns.size()) {
    fail(ErrorCode::invalid_argument, "values has ", values.size(), " elements, but needs ", area,
         " for each of the ", columns.size(), " in columns");
  }

  std::vector<Entry> list;
  list.reserve(values.size());
  // Row by row, so that sorted arrays give a sorted list.
  for (std::int64_t row = 0; row < extents.rows; ++row) {
    const std::int64_t block_row = row / block.rows;
    for (std::int64_t k = row_pointers[block_row]; k < row_pointers[block_row + 1]; ++k) {
      const std::int64_t first_column =
          index_below(grid.columns, "columns", columns, k) * block.columns;
      const std::int64_t first_value = k * area + row % block.rows * block.columns;
      for (std::int64_t i = 0; i < block.columns; ++i) {
        list.push_back(entry_of(row, first_column + i, values, first_value + i));
      }
    }
  }
  return {extents, std::move(list)};
}

/// The values of both are bytes, of the tiles' type.
Coo<std::byte> coo_of(const Tiles& tiles) {
  const Entries entries = entries_for(tiles, {1, 1});
  Coo<std::byte> coo;
  coo.values.resize(entries.list().size() * size_of(tiles.dtype));
  for (const Entry& entry : entries.list()) {
    write_element(tiles.dtype, coo.values.data(), std::ssize(coo.rows), entry.value);
    coo.rows.push_back(entry.row);
    coo.columns.push_back(entry.column);
  }
  return coo;
}

Bsr<std::byte> bsr_of(const Tiles& tiles, const Dims& block_shape) {
  const Extents block = dividing_block(block_shape, tiles.layout.extents);
  const std::int64_t area = block.rows * block.columns;
  const Entries entries = entries_for(tiles, block);
  const std::vector<BlockPosition> blocks = occupied_blocks(entries, block);

  Bsr<std::byte> bsr;
  bsr.row_pointers.resize(entries.extents().rows / block.rows + 1);
  for (const auto [row, column] : blocks) {
    ++bsr.row_pointers[row + 1];
    bsr.columns.push_back(column);
  }
  std::partial_sum(bsr.row_pointers.begin(), bsr.row_pointers.end(), bsr.row_pointers.begin());
  bsr.values.resize(blocks.size() * area * size_of(tiles.dtype));
  for_each_entry(
      entries, block, blocks, [&](const Entry& entry, std::int64_t index, std::int64_t offset) {
        write_element(tiles.dtype, bsr.values.data(), index * area + offset, entry.value);
      });
  return bsr;
}

/// Only keeps a device such as /dev/zero from being read without end.
constexpr std::size_t kMaxFileBytes = std::size_t{64} << 30;

Tiles tiles_for(const SparseGoal& goal, const Entries& entries) {
  const int tile = goal.tiling.tile == kAutomaticTile
                       ? choose_tile(entries, goal.dtype, goal.device)
                       : goal.tiling.tile;
  return Tiles::from_entries(entries, tile, goal.tiling.order, goal.dtype);
}

template <class Parse>
auto parse_file(const std::filesystem::path& path, const Parse& parse) {
  const std::string bytes = cache::read_user_file(path, kMaxFileBytes);
  return cache::within(path.string(), [&] { return parse(bytes); });
}

double share(std::int64_t part, std::int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

struct HostMatrix::Contents {
  Tiles tiles;
};

HostMatrix::HostMatrix(const SparsePattern& pattern, Contents contents)
    : pattern_(pattern), contents_(std::make_shared<Contents>(std::move(contents))) {}

HostMatrix::HostMatrix(Contents contents)
    : pattern_(PatternState::of_values(contents.tiles)),
      contents_(std::make_shared<Contents>(std::move(contents))) {}

HostMatrix::HostMatrix(const SparsePattern& pattern, ValueSpan values) : pattern_(pattern) {
  Tiles tiles = Tiles::zeros(PatternState::of(pattern).host->layout, values.dtype());
  if (values.size() * size_of(values.dtype()) != std::ssize(tiles.values)) {
    fail(ErrorCode::invalid_argument, "values has ", values.size(),
         " elements, but the pattern needs ", pattern.values_shape());
  }
  std::copy_n(static_cast<const std::byte*>(values.data()), tiles.values.size(),
              tiles.values.begin());
  contents_ = std::make_shared<Contents>(Contents{std::move(tiles)});
}

HostMatrix HostMatrix::from_dense(const TensorView<const void>& dense, double threshold,
                                  double keep, const SparseGoal& goal) {
  const auto [tile, order] = goal.tiling;
  if (tile != kAutomaticTile) {
    return HostMatrix({prune(dense, {tile, threshold, keep, order}, goal.dtype)});
  }
  if (threshold != 0 || keep != 1) {
    fail(ErrorCode::invalid_argument,
         "what pruning keeps depends on the tile size, so give one with threshold or keep");
  }
  return HostMatrix({tiles_for(goal, nonzeros_of(dense))});
}

HostMatrix HostMatrix::from_coo(const Dims& shape, IndexSpan rows, IndexSpan columns,
                                ValueSpan values, const SparseGoal& goal) {
  return HostMatrix({tiles_for(goal, entries_of_coo(shape, rows, columns, values))});
}

HostMatrix HostMatrix::from_bsr(const Dims& shape, const Dims& block_shape, IndexSpan row_pointers,
                                IndexSpan columns, ValueSpan values, const SparseGoal& goal) {
  return HostMatrix(
      {tiles_for(goal, entries_of_bsr(shape, block_shape, row_pointers, columns, values))});
}

HostMatrix HostMatrix::from_matrix_market(const std::filesystem::path& path,
                                          const SparseGoal& goal) {
  return HostMatrix({tiles_for(goal, parse_file(path, parse_matrix_market))});
}

HostMatrix HostMatrix::load(const std::filesystem::path& path) {
  return HostMatrix({parse_file(path, decode_matrix)});
}

ValueSpan HostMatrix::values() const {
  const Tiles& tiles = contents_->tiles;
  return {tiles.dtype, tiles.values.data(), tiles.layout.tiles() * tiles.layout.tile_area()};
}

HostMatrix HostMatrix::as(DType dtype) const {
  if (dtype == contents_->tiles.dtype) return *this;
  return {pattern_, Contents{contents_->tiles.converted(dtype)}};
}

void HostMatrix::write_dense(void* zeros) const {
  const Tiles& tiles = contents_->tiles;
  tiles.for_each_value([&](const Entry& entry, std::int64_t /*index*/) {
    write_element(tiles.dtype, zeros, entry.row * tiles.layout.extents.columns + entry.column,
                  entry.value);
  });
}

Coo<std::byte> HostMatrix::to_coo() const { return coo_of(contents_->tiles); }

Bsr<std::byte> HostMatrix::to_bsr(const Dims& block_shape) const {
  return bsr_of(contents_->tiles, block_shape);
}

void HostMatrix::save(const std::filesystem::path& path) const {
  cache::write_user_file(path, encode_matrix(contents_->tiles));
}

void HostMatrix::save_matrix_market(const std::filesystem::path& path) const {
  cache::write_user_file(path, to_matrix_market(contents_->tiles.entries(pattern_.tile() == 1)));
}

SparseReport HostMatrix::report(DeviceKind device) const {
  const Tiles& tiles = contents_->tiles;
  const Layout& layout = tiles.layout;
  const Extents grid = layout.grid();
  const std::vector<std::int64_t> pointers = pattern_.row_pointers();
  std::int64_t longest = 0;
  std::int64_t empty = 0;
  for (std::int64_t row = 0; row < grid.rows; ++row) {
    longest = std::max(longest, pointers[row + 1] - pointers[row]);
    empty += pointers[row + 1] == pointers[row];
  }
  const Entries nonzeros = tiles.entries(/*with_zeros=*/false);
  return {.tile = layout.tile,
          .tiles = layout.tiles(),
          .nonzeros = std::ssize(nonzeros.list()),
          .density = share(layout.tiles(), grid.rows * grid.columns),
          .fill = share(std::ssize(nonzeros.list()), layout.tiles() * layout.tile_area()),
          .empty_block_rows = empty,
          .longest_block_row = longest,
          .imbalance = share(longest * (grid.rows - empty), layout.tiles()),
          .route = route_for(summary_of(pattern_), tiles.dtype, device),
          .suggested_tile = choose_tile(nonzeros, tiles.dtype, device)};
}

}  // namespace structjit::detail

std::string structjit::to_string(const SparseReport& report) {
  const auto to_two_places = [](double value) { return std::round(100 * value) / 100; };
  return concat(report.tiles, " tiles of ", report.tile, ", ", to_two_places(100 * report.density),
                "% of the grid\n", report.nonzeros, " non-zeros, which fill ",
                to_two_places(100 * report.fill),
                "% of them\nlongest block row: ", report.longest_block_row, " tiles, ",
                to_two_places(report.imbalance), " times the mean; ", report.empty_block_rows,
                " are empty\nroute: ", report.route == SparseRoute::rows ? "rows" : "tiles",
                "; suggested tile: ", report.suggested_tile);
}
