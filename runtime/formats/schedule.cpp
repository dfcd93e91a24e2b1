#include "runtime/formats/schedule.hpp"

#include <algorithm>
#include <bit>
#include <bitset>
#include <cstring>
#include <deque>
#include <numeric>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/text.hpp"

// The words hold, in order: the pieces and the whole rows of A, the same for its transpose, the
// groups of the sampled product, the links of A, and the links of its transpose.
// The Python package recovers a pattern from those last two, for torch.vmap.
namespace structjit::ops::block_sparse {
namespace {

using kernels::Link;
using kernels::Run;

const PatternSummary::Side& side_of(const PatternSummary& summary, bool transposed) {
  return transposed ? summary.sides[1] : summary.sides[0];
}

std::int64_t block_rows_of(const PatternSummary& summary, bool transposed) {
  return ceil_div(transposed ? summary.columns : summary.rows, summary.tile);
}

std::int64_t run_count(const PatternSummary& summary, bool transposed) {
  return side_of(summary, transposed).pieces + block_rows_of(summary, transposed);
}

/// Short enough to make a piece for each multiprocessor, and long enough to be worth the
/// partial result that a piece writes.
std::int64_t piece_length_for(std::int64_t tile, std::int64_t tiles, std::int64_t nonzeros) {
  if (tile == 1) return std::max<std::int64_t>(64, ceil_div(tiles, 8192));
  // Mostly empty tiles tend to take the row route, whose smaller blocks need more pieces.
  const std::int64_t pieces = 2 * nonzeros < tiles * tile * tile ? 512 : 150;
  return std::max({256 / tile, std::int64_t{4}, ceil_div(tiles, pieces)});
}

/// A stable counting sort of slots by their keys. `rows` gets the run of each key.
std::vector<int> sort_by(std::span<const std::int32_t> keys, const std::vector<int>& slots,
                         std::vector<Run>& rows) {
  std::ranges::fill(rows, Run{});
  const auto row_of = [&](int slot) -> Run& {
    return rows[static_cast<std::size_t>(keys[static_cast<std::size_t>(slot)])];
  };
  for (const int slot : slots) ++row_of(slot).count;
  int row = 0;
  int first = 0;
  for (Run& run : rows) {
    run = {row++, std::exchange(first, first + run.count), 0, 0};
  }
  std::vector<int> sorted(slots.size());
  for (const int slot : slots) {
    Run& run = row_of(slot);
    *(sorted.begin() + run.first + run.count++) = slot;
  }
  return sorted;
}

std::vector<Link> links_to(std::span<const std::int32_t> columns, const std::vector<int>& slots) {
  std::vector<Link> links(slots.size());
  std::ranges::transform(slots, links.begin(), [&](int slot) {
    return Link{columns[static_cast<std::size_t>(slot)], slot};
  });
  return links;
}

/// Cuts a run into as few nearly equal ones as `limit` allows.
void cut(const Run& run, std::int64_t limit, std::vector<Run>& parts) {
  const std::int64_t count = ceil_div(run.count, limit);
  const auto start = [&](std::int64_t part) { return static_cast<int>(run.count * part / count); };
  for (std::int64_t part = 0; part < count; ++part) {
    parts.push_back({run.row, run.first + start(part), start(part + 1) - start(part), 0});
  }
}

/// Puts the longest rows first. Single rows of like length keep their order, since neighbours often
/// share columns.
void sort_by_length(std::vector<Run>& rows, const PatternSummary& summary) {
  const auto length_class = [&](const Run& run) {
    if (summary.tile > 1) return run.count;
    return run.count > summary.piece_length
               ? static_cast<int>(std::bit_width(static_cast<unsigned>(run.count)))
               : 0;
  };
  std::ranges::sort(rows, {},
                    [&](const Run& run) { return std::pair(-length_class(run), run.row); });
}

/// Sorts the rows, and returns the pieces of the long ones.
std::vector<Run> cut_long_rows(std::vector<Run>& rows, const PatternSummary& summary,
                               PatternSummary::Side& side) {
  const std::int64_t piece_length = summary.piece_length;
  sort_by_length(rows, summary);
  const std::span long_rows(rows.begin(), std::ranges::partition_point(rows, [&](const Run& run) {
                              return run.count > piece_length;
                            }));
  std::vector<Run> pieces;
  for (Run& run : long_rows) {
    run.first_piece = static_cast<int>(pieces.size());
    cut(run, piece_length, pieces);
  }
  for (const Run& run : rows) side.most_tiles = std::max<std::int64_t>(side.most_tiles, run.count);
  side.long_rows = std::ssize(long_rows);
  side.pieces = std::ssize(pieces);
  return pieces;
}

/// Fills each group of `sharing` with the nearby rows that share the most columns with it. The
/// rows stay roughly longest first. `skipped` others come before them.
void group_by_columns(std::span<Run> rows, const std::vector<Link>& links, std::int64_t skipped,
                      int sharing) {
  constexpr std::size_t kWindow = 128;
  using Columns = std::bitset<512>;  // Wider matrices wrap round, which only blurs the choice.
  std::deque<std::pair<Run, Columns>> window;
  auto unseen = rows.begin();
  Columns of_group;
  for (auto place = unseen; place != rows.end(); ++place) {
    for (; window.size() < kWindow && unseen != rows.end() && unseen->count > 0; ++unseen) {
      Columns& own = window.emplace_back(*unseen, Columns()).second;
      for (const Link& link :
           std::span(links.begin() + unseen->first, links.begin() + unseen->first + unseen->count))
        own.set(static_cast<std::size_t>(link.column) % own.size());
    }
    if (window.empty()) return;
    auto best = window.begin();
    if ((skipped + (place - rows.begin())) % sharing == 0) {
      of_group.reset();
    } else {
      best = std::ranges::max_element(
          window, {}, [&](const auto& row) { return (row.second & of_group).count(); });
    }
    *place = best->first;
    of_group |= best->second;
    window.erase(best);
  }
}

template <class Item>
void append_words(std::vector<std::int32_t>& words, const std::vector<Item>& items) {
  if (items.empty()) return;
  const std::size_t end = words.size();
  words.resize(end + items.size() * sizeof(Item) / sizeof(std::int32_t));
  std::memcpy(&words[end], items.data(), items.size() * sizeof(Item));
}

void check_limits(const TileList& list) {
  if (!is_tile_size(list.tile)) {
    fail(ErrorCode::invalid_argument, "tile is ", list.tile, ", but must be 1, 16, 32, 64 or 128");
  }
  if (std::min(list.rows, list.columns) < 0 || std::max(list.rows, list.columns) > kLargestExtent) {
    fail(ErrorCode::invalid_argument, "the matrix is ", list.rows, " by ", list.columns,
         ", but each extent must be from 0 to ", kLargestExtent);
  }
  if (std::ssize(list.block_rows) > kLargestExtent / list.tile) {
    fail(ErrorCode::invalid_argument, "the matrix has ", list.block_rows.size(), " tiles of ",
         list.tile, ", but may have ", kLargestExtent / list.tile, " at most");
  }
}

}  // namespace

Schedule make_schedule(const TileList& list) {
  check_limits(list);
  const std::int64_t tiles = std::ssize(list.block_rows);
  PatternSummary summary{
      .rows = list.rows,
      .columns = list.columns,
      .tile = list.tile,
      .tiles = tiles,
      .nonzeros = list.nonzeros,
      .piece_length = piece_length_for(list.tile, tiles, list.nonzeros),
      .groups = 0,
      .sides = {{{0, list.most_nonzeros_in_row, 0, 0}, {0, list.most_nonzeros_in_column, 0, 0}}}};

  std::vector<Run> rows(static_cast<std::size_t>(block_rows_of(summary, false)));
  std::vector<Run> columns(static_cast<std::size_t>(block_rows_of(summary, true)));
  std::vector<int> by_row(list.block_rows.size());
  std::iota(by_row.begin(), by_row.end(), 0);
  by_row = sort_by(list.block_rows, sort_by(list.block_columns, by_row, columns), rows);
  const std::vector<int> by_column = sort_by(list.block_columns, by_row, columns);

  std::vector<Run> groups;
  for (const Run& row : rows) cut(row, kernels::group_limit(static_cast<int>(list.tile)), groups);
  summary.groups = std::ssize(groups);
  const std::vector<Run> row_pieces = cut_long_rows(rows, summary, summary.sides[0]);
  const std::vector<Run> column_pieces = cut_long_rows(columns, summary, summary.sides[1]);
  const std::vector<Link> row_links = links_to(list.block_columns, by_row);
  const std::vector<Link> column_links = links_to(list.block_rows, by_column);
  if (list.tile == 32 || list.tile == 64) {
    const int sharing = kernels::sharing_runs(static_cast<int>(list.tile));
    // The long rows must stay first, but are often taken whole.
    const auto group = [&](std::span<Run> runs, const std::vector<Link>& links,
                           std::int64_t long_rows) {
      group_by_columns(runs.first(long_rows), links, 0, sharing);
      group_by_columns(runs.subspan(long_rows), links, long_rows, sharing);
    };
    group(rows, row_links, summary.sides[0].long_rows);
    group(columns, column_links, summary.sides[1].long_rows);
  }

  std::vector<std::int32_t> words;
  words.reserve(static_cast<std::size_t>(ScheduleView::word_count(summary)));
  append_words(words, row_pieces);
  append_words(words, rows);
  append_words(words, column_pieces);
  append_words(words, columns);
  append_words(words, groups);
  append_words(words, row_links);
  append_words(words, column_links);
  return {summary, std::move(words)};
}

ScheduleView::ScheduleView(const PatternSummary& summary, const void* words)
    : summary_(summary), start_(static_cast<const Run*>(words)) {}

std::int64_t ScheduleView::word_count(const PatternSummary& summary) {
  constexpr std::int64_t kRunWords = sizeof(Run) / sizeof(std::int32_t);
  constexpr std::int64_t kLinkWords = sizeof(Link) / sizeof(std::int32_t);
  return kRunWords * (run_count(summary, false) + run_count(summary, true) + summary.groups) +
         kLinkWords * 2 * summary.tiles;
}

kernels::Runs ScheduleView::runs(bool transposed, bool split) const {
  const PatternSummary::Side& side = side_of(summary_, transposed);
  const Run* pieces = start_ + (transposed ? run_count(summary_, false) : 0);
  const std::int64_t piece_count = split ? side.pieces : 0;
  const std::int64_t rows_in_pieces = split ? side.long_rows : 0;
  return {pieces, pieces + side.pieces + rows_in_pieces, static_cast<int>(piece_count),
          static_cast<int>(piece_count + block_rows_of(summary_, transposed) - rows_in_pieces)};
}

const Run* ScheduleView::groups() const {
  return start_ + run_count(summary_, false) + run_count(summary_, true);
}

const Link* ScheduleView::links(bool transposed) const {
  return reinterpret_cast<const Link*>(groups() + summary_.groups) +
         (transposed ? summary_.tiles : 0);
}

}  // namespace structjit::ops::block_sparse
