#pragma once

#include "attention/arguments.hpp"
#include "kit/basics.hpp"
#include "kit/numbers.hpp"

// The tile scheduler: which rows a block of the grid takes.
namespace structjit::kernels {

/// The tokens from `begin` up to, but not including, `end`. It may be empty or inside out.
struct Interval {
  int begin;
  int end;

  bool is_empty() const { return end <= begin; }
  bool holds(int token) const { return begin <= token && token < end; }
  Interval within(Interval other) const {
    return {largest(begin, other.begin), smallest(end, other.end)};
  }
  /// The same tokens, counted from `origin`.
  Interval from(int origin) const { return {begin - origin, end - origin}; }
};

/// The causal or sliding-window mask of one sequence. The rows are its queries and the columns its
/// keys, or the other way round. A row sees the columns from `left` before its diagonal to `right`
/// after it.
struct Band {
  int rows;
  int columns;
  int left;
  int right;
  // Left padding.
  int first_row;
  int first_column;

  Band transposed() const { return {columns, rows, right, left, first_column, first_row}; }

  /// The mask is aligned to the bottom right: the last row stands at the last column.
  int diagonal(int row) const { return row + (columns - rows); }

  /// Unless `kPadded`, the compiler may take it that there is no left padding.
  template <bool kPadded = true>
  Interval seen_by(int row) const {
    const Interval all{kPadded ? first_column : 0, kPadded && row < first_row ? 0 : columns};
    return Interval{diagonal(row) - left, diagonal(row) + right + 1}.within(all);
  }
  Interval seen_by_any(Interval some) const {
    some.begin = largest(some.begin, first_row);
    return some.is_empty() ? Interval{0, 0}
                           : Interval{seen_by(some.begin).begin, seen_by(some.end - 1).end};
  }
  Interval seen_by_all(Interval some) const {
    return {seen_by(some.end - 1).begin, seen_by(some.begin).end};
  }
};

inline constexpr float kLog2OfE = 1.4426950408889634F;
inline constexpr float kLogOf2 = 0.6931471805599453F;

/// The queries or the keys of one sequence. They lie inside the tensors, whatever the offsets and
/// lengths hold.
struct SequenceTokens {
  i64 batch;
  int first = 0;
  int room;  ///< Keys from `length` up to here are unused, and get a gradient of 0.
  int length;

  SequenceTokens(const TokenAxis& axis, i64 sequence) : batch(sequence), room(axis.longest) {
    const auto& [offsets, offset_stride] = axis.offsets;
    if (offsets != nullptr) {
      first = clamp(offsets[batch * offset_stride], 0, axis.extent);
      room = smallest(clamp(offsets[(batch + 1) * offset_stride], first, axis.extent) - first,
                      kMaxTokens);
    }
    const auto& [lengths, length_stride] = axis.lengths;
    length = lengths != nullptr ? clamp(lengths[batch * length_stride], 0, room) : room;
  }

  template <class T>
  T* row(const HeadTensor& tensor, int head, int token) const {
    return tensor.row<T>(batch, head, first) + token * tensor.token_stride;
  }
};

/// Where a key lies in the pools.
struct PageSlot {
  int page;
  int token;

  /// `key` is one that the table has room for.
  static PageSlot of(const PageTable& table, i64 sequence, int key) {
    const int entry = table.of_page_size.quotient(key);
    return {table.pages[sequence * table.batch_stride + entry * table.stride],
            key - entry * table.page_size};
  }

  /// A GPU reads any other page as zeros.
  bool is_in(const PageTable& table) const {
    return static_cast<u32>(page) < static_cast<u32>(table.pool_pages);
  }
};

/// A block's place in a TileOrder. In a section, all the stacks take one tile before the next.
struct TilePlace {
  i64 batch;
  int first_head;
  int tile;
  int split;
  int splits;
  int first_slot = 0;

  /// `index` runs through the stacks of each item in turn.
  TilePlace(const TileOrder& order, const WorkList& work, u32 index) {
    const u32 stacks = order.sequence_stacks;
    const WorkItem item = work.items[index / stacks];
    batch = item.sequence;
    first_head = static_cast<int>(index % stacks) * order.heads;
    tile = item.tile;
    split = item.split.part;
    splits = item.split.parts;
    first_slot = item.split.first_slot;
  }

  Split own_split() const { return {split, splits, first_slot}; }

  /// `Index` is wide enough for the grid.
  template <class Index>
  TilePlace(const TileOrder& order, Index block) : splits(order.splits) {
    split = static_cast<int>(block % static_cast<Index>(order.splits));
    block /= static_cast<Index>(order.splits);
    const auto full = static_cast<Index>(order.section_stacks);
    const auto last = static_cast<Index>(order.last_section);
    const Index first_stack = smallest(block / (full * order.tiles) * full, last);
    const Index stacks = first_stack == last ? static_cast<Index>(order.stacks) - last : full;
    const Index in_section = block - first_stack * order.tiles;
    const Index stack = first_stack + in_section % stacks;
    tile = static_cast<int>(in_section / stacks);
    batch = stack / static_cast<Index>(order.sequence_stacks);
    first_head = static_cast<int>(stack - batch * order.sequence_stacks) * order.heads;
  }

  /// A varlen sequence may have more tiles than the grid was cut for. Its blocks then take every
  /// `order.tiles`th one.
  bool has_next(const TileOrder& order, int room) const {
    return (i64{tile} + order.tiles) * order.tokens < room;
  }
};

/// Calls `visit` with each place that a block of the grid takes along `axis`.
template <class Config, class Index, class Visit>
void for_each_place(const TileOrder& order, const TokenAxis& axis, Index block,
                    const Visit& visit) {
  for (TilePlace place(order, block);; place.tile += order.tiles) {
    visit(place);
    if (!Config::kVarlen || !place.has_next(order, SequenceTokens(axis, place.batch).room)) return;
  }
}

/// One row of a tile.
struct TileRow {
  int head;
  int token;
};

/// Some tokens of one sequence, for some heads. As in packed GQA, the rows run through the heads
/// first.
struct Tile {
  SequenceTokens queries;
  SequenceTokens keys;
  Band band;        ///< Its rows are of the tile's kind.
  Interval tokens;  ///< Those that exist. Rows past them are padding.
  int first_head;
  int heads;

  /// The last queries see the most keys, so they go first.
  static Tile of_queries(const AttentionArguments& arguments, const TilePlace& place) {
    const int from_end = arguments.order.tiles - 1 - place.tile;
    return {arguments, place, from_end >= 0 ? from_end : place.tile, false};
  }

  static Tile of_keys(const AttentionArguments& arguments, const TilePlace& place) {
    return {arguments, place, place.tile, true};
  }

  /// `number` is at most 256, up to which the reciprocal divides exactly.
  TileRow row(int number) const {
    const int token = number * reciprocal_ >> 16;
    return {first_head + number - token * heads, tokens.begin + token};
  }

 private:
  int reciprocal_;

  Tile(const AttentionArguments& arguments, const TilePlace& place, int number, bool kv_resident)
      : queries(arguments.queries, place.batch),
        keys(arguments.keys, place.batch),
        band{queries.length, keys.length, arguments.left, arguments.right, 0, 0},
        first_head(place.first_head),
        heads(kv_resident ? 1 : arguments.order.heads),
        reciprocal_(heads == 1 ? 1 << 16 : (1U << 16) / heads + 1) {
    if (const auto& [starts, stride] = arguments.key_starts; starts != nullptr)
      band.first_column = clamp(starts[place.batch * stride], 0, keys.length);
    if (kv_resident) band = band.transposed();
    const int size = arguments.order.tokens;
    tokens = {number * size, smallest(number * size + size, band.rows)};
  }
};

/// A query whose scores are all -inf must get weights of 0, and not -inf less -inf.
inline float usable_lse(float lse) { return lse == -infinity() ? infinity() : lse; }

/// A query that sees nothing has -inf for both terms.
template <class Config>
void store_lse(const SequenceTokens& queries, const HeadTensor& lse, int head, int token,
               float row_max, float log_total) {
  float* own = queries.row<float>(lse, head, token);
  const float sum = own[0] = row_max + log_total;
  if constexpr (Config::kHasRemainders)
    own[lse.stride] = sum == -infinity() ? 0 : (row_max - sum) + log_total;
}

/// ALiBi's slope for a head of queries.
inline float slope_of(const AttentionArguments& arguments, i64 batch, int head) {
  if (arguments.slopes.data == nullptr) return 0;
  return *arguments.slopes.row<const float>(batch, head, 0);
}

/// The host cannot see that a varlen sequence is longer than the block mask. Its results are NaN.
template <class Config>
bool outgrows_mask(const AttentionArguments& arguments, const Tile& tile) {
  if constexpr (Config::kHasMaskMod) {
    const AttentionFunctions& functions = functions_of(arguments);
    return Config::kVarlen &&
           (tile.queries.length > functions.mask_queries || tile.keys.length > functions.mask_keys);
  }
  return Config::kVarlen && Config::kBlock != 0 &&
         (tile.queries.length > i64{arguments.by_query.row_blocks} * Config::kBlock ||
          tile.keys.length > i64{arguments.by_key.row_blocks} * Config::kBlock);
}

}  // namespace structjit::kernels
