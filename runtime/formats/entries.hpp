#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include <structjit/tensor.hpp>

#include "runtime/formats/schedule.hpp"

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

}  // namespace structjit::ops::block_sparse
