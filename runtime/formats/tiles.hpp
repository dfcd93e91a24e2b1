#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <structjit/device.hpp>
#include <structjit/sparse_pattern.hpp>
#include <structjit/tensor.hpp>

#include "core/dtype.hpp"
#include "runtime/formats/schedule.hpp"

// A sparse matrix in host memory: as a list of entries, and as tiles.
namespace structjit::ops::block_sparse {

struct Extents {
  std::int64_t rows = 0;
  std::int64_t columns = 0;

  friend bool operator==(const Extents&, const Extents&) = default;
};

/// Throws an Error unless `shape` is that of a matrix whose extents are at most kLargestExtent.
Extents matrix_extents(const Dims& shape);

/// A schedule takes memory for every block row and column, empty or not. So a file may not claim a
/// shape that is out of all proportion to its own size.
void check_claimed_extents(Extents extents, std::size_t file_bytes);

struct Entry {
  std::int32_t row;
  std::int32_t column;
  double value;
};

/// The form that every conversion passes through. It is sorted by row and then by column, with no
/// position twice.
class Entries {
 public:
  /// `list` is in range, and in any order. Entries at one position are added.
  Entries(Extents extents, std::vector<Entry> list);

  [[nodiscard]] Extents extents() const { return extents_; }
  [[nodiscard]] const std::vector<Entry>& list() const { return list_; }

 private:
  Extents extents_;
  std::vector<Entry> list_;
};

/// The place of a block in the grid of blocks.
struct BlockPosition {
  std::int32_t row;
  std::int32_t column;

  friend auto operator<=>(const BlockPosition&, const BlockPosition&) = default;
};

/// The blocks of this size that hold an entry, in row-major order.
std::vector<BlockPosition> occupied_blocks(const Entries& entries, Extents block);

/// Calls `visit(entry, index in blocks, offset in that block)`. `blocks` is from occupied_blocks.
template <class Visit>
void for_each_entry(const Entries& entries, Extents block, const std::vector<BlockPosition>& blocks,
                    const Visit& visit) {
  auto found = blocks.begin();
  for (const Entry& entry : entries.list()) {
    const BlockPosition position{static_cast<std::int32_t>(entry.row / block.rows),
                                 static_cast<std::int32_t>(entry.column / block.columns)};
    if (*found != position) {
      const bool is_next = found + 1 != blocks.end() && found[1] == position;
      found = is_next ? found + 1 : std::ranges::lower_bound(blocks, position);
    }
    visit(entry, found - blocks.begin(),
          entry.row % block.rows * block.columns + entry.column % block.columns);
  }
}

inline constexpr std::array kTileSizes{1, 16, 32, 64, 128};

/// Which tiles a matrix stores, and in what order.
struct Layout {
  Extents extents;
  int tile = 1;
  std::vector<std::int32_t> block_rows{};
  std::vector<std::int32_t> block_columns{};

  [[nodiscard]] std::int64_t tiles() const { return std::ssize(block_rows); }
  [[nodiscard]] std::int64_t tile_area() const { return std::int64_t{tile} * tile; }
  [[nodiscard]] BlockPosition position(std::int64_t slot) const {
    return {block_rows[slot], block_columns[slot]};
  }

  /// The numbers of block rows and block columns.
  [[nodiscard]] Extents grid() const;

  /// The part of a tile that lies inside the matrix. The rest is padding.
  [[nodiscard]] Extents used_part(std::int64_t slot) const;
};

void check_tile_size(int tile);

/// Throws an Error if the tile size is wrong, or a tile is outside the grid or listed twice.
void check_layout(const Layout& layout);

/// Bit i of the row is bit 2i of the code, and bit i of the column is bit 2i + 1.
std::uint64_t morton_code(BlockPosition position);

bool is_stored_in(const Layout& layout, TileOrder order);

/// The layout's slots, listed in that order.
std::vector<std::int32_t> slots_in(const Layout& layout, TileOrder order);

struct Arrangement {
  Layout layout;
  std::vector<std::int32_t> slots;  ///< Where each of the blocks went.
};

Arrangement arrange(Extents extents, int tile, const std::vector<BlockPosition>& blocks,
                    TileOrder order);

/// Throws an Error unless tiles can hold this type.
void check_tile_type(DType dtype);

/// Rounds once. Throws an Error that names the entry if a finite value would become infinite.
void store_rounded(DType dtype, void* values, std::int64_t index, const Entry& entry);

/// A block-sparse matrix in host memory.
struct Tiles {
  Layout layout;
  DType dtype;
  std::vector<std::byte> values;  ///< [tiles, tile, tile]

  static Tiles zeros(Layout layout, DType dtype);

  /// A tile is stored if it has an entry, even one that is zero.
  static Tiles from_entries(const Entries& entries, int tile, TileOrder order, DType dtype);

  [[nodiscard]] Tiles converted(DType other) const;

  /// Padding is always left out.
  [[nodiscard]] Entries entries(bool with_zeros) const;

  [[nodiscard]] double value(std::int64_t index) const;

  /// Calls `visit(entry, index in values)` for each position of a tile that is not padding.
  template <class Visit>
  void for_each_value(const Visit& visit) const {
    for (std::int64_t slot = 0; slot < layout.tiles(); ++slot) {
      const Extents used = layout.used_part(slot);
      for (int row = 0; row < used.rows; ++row) {
        for (int column = 0; column < used.columns; ++column) {
          const std::int64_t index = slot * layout.tile_area() + row * layout.tile + column;
          visit(Entry{layout.block_rows[slot] * layout.tile + row,
                      layout.block_columns[slot] * layout.tile + column, value(index)},
                index);
        }
      }
    }
  }
};

/// How many scattered entries take as long to multiply as one whole tile. The term in the tile's
/// side is for reading the dense operand, and that in its area is for the arithmetic.
constexpr double tile_cost(std::int64_t tile, DType dtype, DeviceKind device) {
  const auto side = static_cast<double>(tile);
  if (device == DeviceKind::cpu) return 4 + side * side / 4;
  return is_16_bit(dtype) ? 1 + side : 2.5 * side + side * side / 7;
}

/// The tile size at which products with these entries are expected to be fastest.
int choose_tile(const Entries& entries, DType dtype, DeviceKind device);

}  // namespace structjit::ops::block_sparse
