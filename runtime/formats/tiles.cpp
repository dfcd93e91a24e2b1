#include "runtime/formats/tiles.hpp"

#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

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

/// Of the two nearest floats, the one whose last bit is set. Rounding that to 16 bits gives what
/// rounding the double itself would.
float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || !std::isfinite(nearest)) return nearest;
  const auto bits = std::bit_cast<std::uint32_t>(nearest);
  return std::bit_cast<float>((std::fabs(nearest) > std::fabs(value) ? bits - 1 : bits) | 1);
}

/// However fast the arithmetic is, emptier tiles than this waste too much memory.
constexpr double kLeastFill = 1.0 / 32;

}  // namespace

Extents matrix_extents(const Dims& shape) {
  const auto fits = [](std::int64_t extent) { return extent >= 0 && extent <= kLargestExtent; };
  if (shape.size() != 2 || !std::ranges::all_of(shape, fits)) {
    fail(ErrorCode::invalid_argument, "the matrix has shape ", shape,
         ", but needs two extents from 0 to ", kLargestExtent);
  }
  return {shape[0], shape[1]};
}

void check_claimed_extents(Extents extents, std::size_t file_bytes) {
  constexpr std::size_t kAlwaysAllowed = 1 << 26;
  constexpr std::size_t kAllowedForEachByte = 16;
  const std::size_t allowed = std::max(kAlwaysAllowed, kAllowedForEachByte * file_bytes);
  if (std::cmp_greater(std::max(extents.rows, extents.columns), allowed)) {
    fail(ErrorCode::invalid_argument, "the shape ", Dims{extents.rows, extents.columns},
         " is too large for a file of ", file_bytes, " bytes, whose extents may be up to ",
         allowed);
  }
}

Entries::Entries(Extents extents, std::vector<Entry> list)
    : extents_(extents), list_(std::move(list)) {
  const auto position = [](const Entry& entry) {
    return std::int64_t{entry.row} << 32 | entry.column;
  };
  if (!std::ranges::is_sorted(list_, {}, position)) std::ranges::sort(list_, {}, position);

  std::size_t kept = 0;
  for (const Entry& entry : list_) {
    if (kept > 0 && position(list_[kept - 1]) == position(entry)) {
      list_[kept - 1].value += entry.value;
    } else {
      list_[kept++] = entry;
    }
  }
  list_.resize(kept);
}

std::vector<BlockPosition> occupied_blocks(const Entries& entries, Extents block) {
  std::vector<BlockPosition> blocks;
  std::ptrdiff_t row_start = 0;
  const auto finish_block_row = [&] {
    std::sort(blocks.begin() + row_start, blocks.end());
    blocks.erase(std::unique(blocks.begin() + row_start, blocks.end()), blocks.end());
    row_start = std::ssize(blocks);
  };
  for (const Entry& entry : entries.list()) {
    const BlockPosition position{static_cast<std::int32_t>(entry.row / block.rows),
                                 static_cast<std::int32_t>(entry.column / block.columns)};
    if (!blocks.empty() && blocks.back() == position) continue;
    if (!blocks.empty() && blocks.back().row != position.row) finish_block_row();
    blocks.push_back(position);
  }
  finish_block_row();
  return blocks;
}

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

void check_tile_type(DType dtype) {
  if (dtype == DType::f32 || is_16_bit(dtype)) return;
  fail(ErrorCode::invalid_type, "a block-sparse matrix cannot hold ", dtype,
       "; it holds f32, f16 or bf16");
}

void store_rounded(DType dtype, void* values, std::int64_t index, const Entry& entry) {
  write_element(dtype, values, index, is_16_bit(dtype) ? round_to_odd(entry.value) : entry.value);
  if (std::isinf(read_element(dtype, values, index).real()) && std::isfinite(entry.value)) {
    fail(ErrorCode::invalid_argument, "the value ", entry.value, " at row ", entry.row, ", column ",
         entry.column, " (counted from 0) overflows ", dtype, "; scale the matrix",
         dtype == DType::f16 ? " to at most 65504, or use bf16 or f32" : "");
  }
}

Tiles Tiles::zeros(Layout layout, DType dtype) {
  check_tile_type(dtype);
  const std::int64_t bytes = layout.tiles() * layout.tile_area() * size_of(dtype);
  try {
    std::vector<std::byte> values(bytes);
    return {std::move(layout), dtype, std::move(values)};
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_memory, "there is no room for ", bytes >> 20,
         " MiB of tiles; a smaller tile size stores fewer zeros");
  }
}

Tiles Tiles::from_entries(const Entries& entries, int tile, TileOrder order, DType dtype) {
  check_tile_size(tile);
  const std::vector<BlockPosition> blocks = occupied_blocks(entries, {tile, tile});
  Arrangement arrangement = arrange(entries.extents(), tile, blocks, order);
  Tiles tiles = zeros(std::move(arrangement.layout), dtype);
  for_each_entry(entries, {tile, tile}, blocks,
                 [&](const Entry& entry, std::int64_t block, std::int64_t offset) {
                   store_rounded(dtype, tiles.values.data(),
                                 arrangement.slots[block] * tiles.layout.tile_area() + offset,
                                 entry);
                 });
  return tiles;
}

Tiles Tiles::converted(DType other) const {
  Tiles result = zeros(layout, other);
  for_each_value([&](const Entry& entry, std::int64_t index) {
    store_rounded(other, result.values.data(), index, entry);
  });
  return result;
}

Entries Tiles::entries(bool with_zeros) const {
  std::vector<Entry> list;
  for_each_value([&](const Entry& entry, std::int64_t /*index*/) {
    if (with_zeros || entry.value != 0) list.push_back(entry);
  });
  return {layout.extents, std::move(list)};
}

double Tiles::value(std::int64_t index) const {
  return read_element(dtype, values.data(), index).real();
}

int choose_tile(const Entries& entries, DType dtype, DeviceKind device) {
  const auto count = static_cast<double>(entries.list().size());
  int best = 1;
  double least = count;
  for (const int tile : kTileSizes) {
    if (tile == 1) continue;
    const auto tiles = static_cast<double>(occupied_blocks(entries, {tile, tile}).size());
    if (count < kLeastFill * tiles * tile * tile) break;
    if (tiles * tile_cost(tile, dtype, device) < least) {
      best = tile;
      least = tiles * tile_cost(tile, dtype, device);
    }
  }
  return best;
}

}  // namespace structjit::ops::block_sparse
