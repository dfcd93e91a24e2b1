#include <algorithm>
#include <numeric>
#include <utility>

#include <structjit/buffer.hpp>

#include "runtime/formats/pattern_state.hpp"

namespace structjit {
namespace {

using ops::block_sparse::Layout;

/// How many non-zeros each row and each column has.
class Census {
 public:
  Census(std::int64_t rows, std::int64_t columns) : rows_(rows), columns_(columns) {}

  void add(std::int32_t row, std::int32_t column, std::int64_t in_row, std::int64_t in_column) {
    most_in_row_ = std::max(most_in_row_, rows_[row] += static_cast<std::int32_t>(in_row));
    most_in_column_ =
        std::max(most_in_column_, columns_[column] += static_cast<std::int32_t>(in_column));
    total_ += in_row * in_column;
  }

  [[nodiscard]] detail::NonzeroCounts counts() const {
    return {total_, most_in_row_, most_in_column_};
  }

 private:
  std::vector<std::int32_t> rows_;
  std::vector<std::int32_t> columns_;
  std::int32_t most_in_row_ = 0;
  std::int32_t most_in_column_ = 0;
  std::int64_t total_ = 0;
};

detail::NonzeroCounts counts_if_full(const Layout& layout) {
  // All the rows of a block row are alike, so one stands for them.
  Census census(layout.grid().rows, layout.grid().columns);
  for (std::int64_t slot = 0; slot < layout.tiles(); ++slot) {
    const ops::block_sparse::Extents used = layout.used_part(slot);
    census.add(layout.block_rows[slot], layout.block_columns[slot], used.columns, used.rows);
  }
  return census.counts();
}

}  // namespace

PatternState::PatternState(std::shared_ptr<const Host> shared, Device on, const void* data,
                           std::shared_ptr<void> memory)
    : host(std::move(shared)),
      gpu_words(std::move(memory)),
      words(on, DType::i32, data, {std::ssize(host->schedule.words)}, {1}),
      args{{{"pattern", words}, {"pattern_summary", detail::integers_of(host->schedule.summary)}}} {
}

SparsePattern PatternState::on_cpu(Layout layout, const detail::NonzeroCounts& counts) {
  ops::block_sparse::Schedule schedule = ops::block_sparse::make_schedule(
      {layout.extents.rows, layout.extents.columns, layout.tile, layout.block_rows,
       layout.block_columns, counts[0], counts[1], counts[2]});
  const auto host = std::make_shared<const Host>(Host{std::move(layout), std::move(schedule)});
  return SparsePattern(
      std::make_shared<PatternState>(host, Device::cpu(), host->schedule.words.data()));
}

SparsePattern PatternState::of_values(const ops::block_sparse::Tiles& tiles) {
  if (tiles.layout.tile == 1) return on_cpu(tiles.layout, counts_if_full(tiles.layout));
  Census census(tiles.layout.extents.rows, tiles.layout.extents.columns);
  tiles.for_each_value([&](const ops::block_sparse::Entry& entry, std::int64_t /*index*/) {
    if (entry.value != 0) census.add(entry.row, entry.column, 1, 1);
  });
  return on_cpu(tiles.layout, census.counts());
}

SparsePattern::SparsePattern(std::shared_ptr<const PatternState> state)
    : state_(std::move(state)) {}

SparsePattern::SparsePattern(const Stream& stream, const Dims& shape, int tile,
                             std::span<const std::int32_t> block_rows,
                             std::span<const std::int32_t> block_columns)
    : SparsePattern(detail::host_pattern(shape, tile, block_rows, block_columns).to(stream)) {}

SparsePattern SparsePattern::to(const Stream& stream) const {
  const Device target = stream.device();
  if (target == device()) return *this;
  const std::vector<std::int32_t>& words = state_->host->schedule.words;
  std::shared_ptr<void> memory;
  if (target.kind != DeviceKind::cpu) {
    const Dims count{std::ssize(words)};
    memory = detail::allocate(target, DType::i32, count);
    detail::upload(stream, words.data(), words.size(),
                   {target, DType::i32, memory.get(), count, {1}});
  }
  const void* data = target.kind == DeviceKind::cpu ? words.data() : memory.get();
  return SparsePattern(std::make_shared<PatternState>(state_->host, target, data, memory));
}

Device SparsePattern::device() const { return state_->words.device(); }

Dims SparsePattern::shape() const {
  return {state_->host->layout.extents.rows, state_->host->layout.extents.columns};
}

int SparsePattern::tile() const { return state_->host->layout.tile; }

std::int64_t SparsePattern::tiles() const { return state_->host->layout.tiles(); }

Dims SparsePattern::values_shape() const { return {tiles(), tile(), tile()}; }

std::optional<TileOrder> SparsePattern::order() const {
  for (const TileOrder order : {TileOrder::row_major, TileOrder::morton}) {
    if (is_stored_in(state_->host->layout, order)) return order;
  }
  return {};
}

std::span<const std::int32_t> SparsePattern::block_rows() const {
  return state_->host->layout.block_rows;
}

std::span<const std::int32_t> SparsePattern::block_columns() const {
  return state_->host->layout.block_columns;
}

std::vector<std::int64_t> SparsePattern::row_pointers() const {
  std::vector<std::int64_t> pointers(state_->host->layout.grid().rows + 1);
  for (const std::int32_t row : block_rows()) ++pointers[row + 1];
  std::partial_sum(pointers.begin(), pointers.end(), pointers.begin());
  return pointers;
}

const detail::PatternSummary& detail::summary_of(const SparsePattern& pattern) {
  return PatternState::of(pattern).host->schedule.summary;
}

detail::Arg detail::arg_of(const SparsePattern& pattern) {
  return Arg::group(PatternState::of(pattern).args);
}

SparsePattern detail::host_pattern(const Dims& shape, int tile,
                                   std::span<const std::int32_t> block_rows,
                                   std::span<const std::int32_t> block_columns,
                                   const std::optional<NonzeroCounts>& counts) {
  Layout layout{ops::block_sparse::matrix_extents(shape),
                tile,
                {block_rows.begin(), block_rows.end()},
                {block_columns.begin(), block_columns.end()}};
  check_layout(layout);
  const NonzeroCounts known = counts ? *counts : counts_if_full(layout);
  return PatternState::on_cpu(std::move(layout), known);
}

}  // namespace structjit
