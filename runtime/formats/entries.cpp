#include "runtime/formats/entries.hpp"

#include <algorithm>
#include <utility>

#include "core/text.hpp"

namespace structjit::ops::block_sparse {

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

}  // namespace structjit::ops::block_sparse
