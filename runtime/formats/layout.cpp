#include "runtime/formats/layout.hpp"

#include <algorithm>
#include <numeric>

#include "core/arithmetic.hpp"
#include "core/text.hpp"

namespace structjit::ops::block_sparse {
namespace {

/// Moves bit i to bit 2i.
std::uint64_t spread_bits(std::uint64_t bits) {
  bits = (bits | bits << 16) & 0x0000ffff0000ffff;
  bits = (bits | bits << 8) & 0x00ff00ff00ff00ff;
  bits = (bits | bits << 4) & 0x0f0f0f0f0f0f0f0f;
  bits = (bits | bits << 2) & 0x3333333333333333;
  return (bits | bits << 1) & 0x5555555555555555;
}

std::uint64_t rank_in(TileOrder order, BlockPosition position) {
  if (order == TileOrder::morton) return morton_code(position);
  return static_cast<std::uint64_t>(position.row) << 32 | position.column;
}

void check_tile_count(std::int64_t tiles, int tile) {
  if (tiles <= kLargestExtent / tile) return;
  fail(ErrorCode::invalid_argument, "there are ", tiles, " tiles of ", tile, ", but at most ",
       kLargestExtent / tile, " can be stored");
}

/// The indices below `count`, by the rank of `position(index)`.
template <class Position>
std::vector<std::int32_t> sorted_indices(std::int64_t count, TileOrder order,
                                         const Position& position) {
  std::vector<std::int32_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  const auto rank = [&](std::int32_t index) { return rank_in(order, position(index)); };
  if (!std::ranges::is_sorted(indices, {}, rank)) std::ranges::sort(indices, {}, rank);
  return indices;
}

}  // namespace

Extents Layout::grid() const {
  return {ceil_div(extents.rows, tile), ceil_div(extents.columns, tile)};
}

Extents Layout::used_part(std::int64_t slot) const {
  const std::int64_t size = tile;
  return {std::min(size, extents.rows - block_rows[slot] * size),
          std::min(size, extents.columns - block_columns[slot] * size)};
}

void check_tile_size(int tile) {
  if (is_tile_size(tile)) return;
  fail(ErrorCode::invalid_argument, "tile is ", tile, ", but must be one of ",
       join(kTileSizes, ", "));
}

void check_layout(const Layout& layout) {
  check_tile_size(layout.tile);
  check_tile_count(layout.tiles(), layout.tile);
  if (layout.block_rows.size() != layout.block_columns.size()) {
    fail(ErrorCode::invalid_argument, "there are ", layout.block_rows.size(), " block rows and ",
         layout.block_columns.size(), " block columns, but each tile needs one of each");
  }
  const Extents grid = layout.grid();
  for (std::int64_t slot = 0; slot < layout.tiles(); ++slot) {
    const auto [row, column] = layout.position(slot);
    if (row < 0 || row >= grid.rows || column < 0 || column >= grid.columns) {
      fail(ErrorCode::invalid_argument, "tile ", slot, " is at ", Dims{row, column},
           ", which is outside the grid of ", grid.rows, " by ", grid.columns, " tiles");
    }
  }
  const std::vector<std::int32_t> slots = slots_in(layout, TileOrder::row_major);
  const auto twice = std::ranges::adjacent_find(
      slots, {}, [&](std::int32_t slot) { return layout.position(slot); });
  if (twice != slots.end()) {
    const auto [row, column] = layout.position(*twice);
    fail(ErrorCode::invalid_argument, "the tile at ", Dims{row, column}, " is listed twice");
  }
}

std::uint64_t morton_code(BlockPosition position) {
  return spread_bits(position.row) | spread_bits(position.column) << 1;
}

bool is_stored_in(const Layout& layout, TileOrder order) {
  for (std::int64_t slot = 1; slot < layout.tiles(); ++slot) {
    if (rank_in(order, layout.position(slot)) < rank_in(order, layout.position(slot - 1)))
      return false;
  }
  return true;
}

std::vector<std::int32_t> slots_in(const Layout& layout, TileOrder order) {
  return sorted_indices(layout.tiles(), order,
                        [&](std::int32_t slot) { return layout.position(slot); });
}

Arrangement arrange(Extents extents, int tile, const std::vector<BlockPosition>& blocks,
                    TileOrder order) {
  if (order != TileOrder::row_major && order != TileOrder::morton) {
    fail(ErrorCode::invalid_argument, "order must be row_major or morton");
  }
  check_tile_count(std::ssize(blocks), tile);
  Arrangement result{{extents, tile}, std::vector<std::int32_t>(blocks.size())};
  Layout& layout = result.layout;
  for (const std::int32_t index :
       sorted_indices(std::ssize(blocks), order, [&](std::int32_t i) { return blocks[i]; })) {
    result.slots[index] = static_cast<std::int32_t>(layout.tiles());
    layout.block_rows.push_back(blocks[index].row);
    layout.block_columns.push_back(blocks[index].column);
  }
  return result;
}

}  // namespace structjit::ops::block_sparse
