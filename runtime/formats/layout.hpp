#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include <structjit/sparse_pattern.hpp>

#include "runtime/formats/entries.hpp"

namespace structjit::ops::block_sparse {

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

}  // namespace structjit::ops::block_sparse
