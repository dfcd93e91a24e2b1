#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include <structjit/block_mask.hpp>

#include "attention/arguments.hpp"
#include "core/tensor_checks.hpp"

// The one tensor that holds a block mask.
namespace structjit::ops::attention {

/// Both throw an Error that says what is supported.
void check_block(std::int64_t block);
void check_layout(const detail::BlockMaskLayout& layout);

/// Checks the layout too.
void check_lists(const Argument& lists, const detail::BlockMaskLayout& layout);

/// How many elements come before the entries.
inline std::int64_t spans_size(const detail::BlockMaskLayout& layout) {
  return 2 * layout.batch * layout.heads * (layout.query_blocks + layout.key_blocks);
}

/// How many come after them, for the partial blocks of a mask with a function.
std::int64_t partial_size(const detail::BlockMaskLayout& layout);
kernels::PartialBlocks partial_blocks_of(const Argument& lists,
                                         const detail::BlockMaskLayout& layout);

kernels::BlockLists lists_by_query(const Argument& lists, const detail::BlockMaskLayout& layout);
kernels::BlockLists lists_by_key(const Argument& lists, const detail::BlockMaskLayout& layout);

/// Appends, in ascending order, the key blocks that query block `row` keeps. `matrix` runs through
/// the heads and then the batch.
using ListRow =
    std::function<void(std::int64_t matrix, std::int64_t row, std::vector<std::int32_t>& entries)>;

/// Leaves no gap between the lists. The rows are asked for in order.
detail::HostBlockMask pack_lists(const detail::BlockMaskLayout& layout, const ListRow& list_row);

/// Throws an Error if the lists cannot hold so many kept blocks.
void check_room(const detail::BlockMaskLayout& layout, std::int64_t kept);

}  // namespace structjit::ops::attention
