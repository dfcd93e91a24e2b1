#include "runtime/ops/attention/mask_layout.hpp"

#include <bit>
#include <limits>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "runtime/ops/attention/schema.hpp"

namespace structjit {

using detail::BlockMaskLayout;

namespace {

constexpr std::int64_t kMaxListsSize = std::numeric_limits<std::int32_t>::max();

Dims shape_of(const BlockMaskLayout& layout) {
  return {layout.batch, layout.heads, layout.query_blocks, layout.key_blocks};
}

/// How many partial blocks of each batch and head have their bits kept.
std::int64_t slots_for(const BlockMaskLayout& layout) {
  constexpr std::int64_t kForEachLine = 8;
  constexpr std::int64_t kMostWords = 1 << 24;
  return std::min({layout.query_blocks * layout.key_blocks,
                   kForEachLine * (layout.query_blocks + layout.key_blocks),
                   kMostWords / kernels::words_of_block(static_cast<int>(layout.block)) /
                       std::max<std::int64_t>(layout.batch * layout.heads, 1)});
}

void check_size(std::int64_t size, const BlockMaskLayout& layout) {
  if (size > kMaxListsSize) {
    fail(ErrorCode::invalid_argument, "the lists of a mask of ", shape_of(layout),
         " blocks need 2^31 numbers or more; use larger blocks, or share the mask between heads");
  }
}

}  // namespace

std::int64_t detail::block_lists_size(const BlockMaskLayout& layout) {
  ops::attention::check_layout(layout);
  const std::int64_t size = ops::attention::spans_size(layout) +
                            2 * element_count(shape_of(layout)) +
                            ops::attention::partial_size(layout);
  check_size(size, layout);
  return size;
}

namespace ops::attention {

void check_block(std::int64_t block) {
  if (block < kSmallestBlock || block > kLargestBlock ||
      !std::has_single_bit(static_cast<unsigned>(block))) {
    fail(ErrorCode::invalid_argument, "the mask's block size is ", block,
         ", but must be 16, 32, 64 or 128");
  }
}

void check_layout(const BlockMaskLayout& layout) {
  check_block(layout.block);
  check_extents("the mask", shape_of(layout));
  check_size(spans_size(layout), layout);
  if (!layout.has_function()) return;
  for (const auto& [tokens, blocks] : {std::pair(layout.queries, layout.query_blocks),
                                       std::pair(layout.keys, layout.key_blocks)}) {
    if (tokens < 0 || tokens > kernels::kMaxTokens || ceil_div(tokens, layout.block) != blocks)
      fail(ErrorCode::invalid_argument, "the mask's ", blocks, " blocks do not hold ", tokens,
           " tokens");
  }
}

std::int64_t partial_size(const BlockMaskLayout& layout) {
  if (!layout.has_function()) return 0;
  return element_count(shape_of(layout)) +
         layout.batch * layout.heads * slots_for(layout) *
             kernels::words_of_block(static_cast<int>(layout.block));
}

kernels::PartialBlocks partial_blocks_of(const Argument& lists, const BlockMaskLayout& layout) {
  int* slots =
      static_cast<int*>(const_cast<void*>(lists.data)) + lists.extent(0) - partial_size(layout);
  return {slots, reinterpret_cast<kernels::u32*>(slots + element_count(shape_of(layout))),
          static_cast<int>(slots_for(layout)),
          layout.batch == 1 ? 0 : static_cast<int>(layout.heads), layout.heads == 1 ? 0 : 1};
}

void check_room(const BlockMaskLayout& layout, std::int64_t kept) {
  check_size(spans_size(layout) + 2 * kept, layout);
}

void check_lists(const Argument& lists, const BlockMaskLayout& layout) {
  check_layout(layout);
  const Dims& shape = *lists.shape;
  const std::int64_t least = spans_size(layout) + partial_size(layout);
  if (shape.size() != 1 || shape[0] < least || shape[0] > kMaxListsSize ||
      (shape[0] > 1 && (*lists.strides)[0] != 1)) {
    fail(ErrorCode::invalid_argument, lists.name, " has lists of shape ", shape, " and strides ",
         *lists.strides, ", but ", shape_of(layout), " blocks need one dense axis of at least ",
         least);
  }
}

kernels::BlockLists lists_by_query(const Argument& lists, const detail::BlockMaskLayout& layout) {
  const auto* spans = static_cast<const int*>(lists.data);
  const std::int64_t matrix = 2 * (layout.query_blocks + layout.key_blocks);
  return {spans,
          layout.batch == 1 ? 0 : layout.heads * matrix,
          layout.heads == 1 ? 0 : matrix,
          spans + spans_size(layout),
          static_cast<int>(lists.extent(0) - spans_size(layout) - partial_size(layout)),
          static_cast<int>(layout.query_blocks)};
}

kernels::BlockLists lists_by_key(const Argument& lists, const detail::BlockMaskLayout& layout) {
  kernels::BlockLists by_key = lists_by_query(lists, layout);
  by_key.spans += 2 * layout.query_blocks;
  by_key.row_blocks = static_cast<int>(layout.key_blocks);
  return by_key;
}

detail::HostBlockMask pack_lists(const BlockMaskLayout& layout, const ListRow& list_row) {
  struct Span {
    std::int32_t start;
    std::int32_t count;
  };
  check_layout(layout);
  std::vector<std::int32_t> lists;
  std::vector<std::int32_t> entries;
  const auto end = [&] { return static_cast<std::int32_t>(entries.size()); };
  for (std::int64_t matrix = 0; matrix < layout.batch * layout.heads; ++matrix) {
    const std::int32_t first = end();
    std::vector<Span> rows;
    for (std::int64_t row = 0; row < layout.query_blocks; ++row) {
      const std::int32_t start = end();
      list_row(matrix, row, entries);
      check_size(spans_size(layout) + 2 * std::ssize(entries) - first, layout);
      rows.push_back({start, end() - start});
    }

    // A counting sort gives the transposed lists, in ascending order too.
    std::vector<Span> columns(static_cast<std::size_t>(layout.key_blocks));
    const auto entry = [&](std::int32_t at) -> auto& {
      return entries[static_cast<std::size_t>(at)];
    };
    const auto column = [&](std::int32_t at) -> auto& {
      return columns[static_cast<std::size_t>(entry(at))];
    };
    for (std::int32_t at = first; at < end(); ++at) ++column(at).count;
    for (Span& span : columns) {
      span.start = end();
      entries.resize(entries.size() + static_cast<std::size_t>(std::exchange(span.count, 0)));
    }
    for (std::int32_t row = 0; const auto [start, count] : rows) {
      for (std::int32_t at = start; at < start + count; ++at) {
        entry(column(at).start + column(at).count++) = row;
      }
      ++row;
    }
    for (const auto* spans : {&rows, &columns}) {
      for (const auto [start, count] : *spans) lists.insert(lists.end(), {start, count});
    }
  }
  lists.insert(lists.end(), entries.begin(), entries.end());
  return {layout, std::move(lists)};
}

}  // namespace ops::attention
}  // namespace structjit
