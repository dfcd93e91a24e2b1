#include <algorithm>
#include <limits>
#include <utility>

#include <structjit/sparse_formats.hpp>

#include "cache/document.hpp"
#include "cache/files.hpp"
#include "core/dtype.hpp"
#include "runtime/formats/dense.hpp"
#include "runtime/formats/index_arrays.hpp"
#include "runtime/formats/matrix_market.hpp"
#include "runtime/formats/pattern_state.hpp"
#include "runtime/formats/report.hpp"
#include "runtime/formats/saved_matrix.hpp"
#include "runtime/formats/tile_choice.hpp"

namespace structjit::detail {

using namespace ops::block_sparse;

namespace {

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

Coo<std::byte> HostMatrix::to_coo() const { return ops::block_sparse::to_coo(contents_->tiles); }

Bsr<std::byte> HostMatrix::to_bsr(const Dims& block_shape) const {
  return ops::block_sparse::to_bsr(contents_->tiles, block_shape);
}

void HostMatrix::save(const std::filesystem::path& path) const {
  cache::write_user_file(path, encode_matrix(contents_->tiles));
}

void HostMatrix::save_matrix_market(const std::filesystem::path& path) const {
  cache::write_user_file(path, to_matrix_market(contents_->tiles.entries(pattern_.tile() == 1)));
}

SparseReport HostMatrix::report(DeviceKind device) const {
  return report_on(pattern_, contents_->tiles, device);
}

}  // namespace structjit::detail
