#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/formats/layout.hpp"

namespace structjit::ops::block_sparse {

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

}  // namespace structjit::ops::block_sparse
