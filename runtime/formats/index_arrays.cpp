#include "runtime/formats/index_arrays.hpp"

#include <numeric>
#include <utility>

#include "core/dtype.hpp"
#include "core/text.hpp"

namespace structjit::ops::block_sparse {
namespace {

std::int64_t index_below(std::int64_t limit, std::string_view name, IndexSpan indices,
                         std::int64_t position) {
  const std::int64_t index = indices[position];
  if (index < 0 || index >= limit) {
    fail(ErrorCode::invalid_argument, name, "[", position, "] is ", index,
         ", which is out of range; it must be at least 0 and less than ", limit);
  }
  return index;
}

Entry entry_of(std::int64_t row, std::int64_t column, ValueSpan values, std::int64_t position) {
  return {static_cast<std::int32_t>(row), static_cast<std::int32_t>(column),
          read_element(values.dtype(), values.data(), position).real()};
}

void check_real(ValueSpan values) {
  if (!is_complex(values.dtype()) && !is_index(values.dtype())) return;
  fail(ErrorCode::invalid_type, "values is ", values.dtype(),
       ", but must be f32, f64, f16 or bf16");
}

Extents dividing_block(const Dims& block_shape, Extents extents) {
  const auto divides = [](std::int64_t part, std::int64_t whole) {
    return part > 0 && part <= kLargestExtent && whole % part == 0;
  };
  if (block_shape.size() != 2 || !divides(block_shape[0], extents.rows) ||
      !divides(block_shape[1], extents.columns)) {
    fail(ErrorCode::invalid_argument, "the blocks have shape ", block_shape,
         ", which must divide the matrix's ", Dims{extents.rows, extents.columns});
  }
  return {block_shape[0], block_shape[1]};
}

void check_row_pointers(IndexSpan pointers, std::int64_t rows, std::int64_t blocks) {
  if (pointers.size() != rows + 1) {
    fail(ErrorCode::invalid_argument, "row_pointers has ", pointers.size(), " elements, but needs ",
         rows + 1);
  }
  if (pointers[0] != 0) {
    fail(ErrorCode::invalid_argument, "row_pointers starts at ", pointers[0], ", not at 0");
  }
  for (std::int64_t row = 1; row <= rows; ++row) {
    if (pointers[row] < pointers[row - 1]) {
      fail(ErrorCode::invalid_argument, "row_pointers decreases from ", pointers[row - 1], " to ",
           pointers[row], " at element ", row);
    }
  }
  if (pointers[rows] != blocks) {
    fail(ErrorCode::invalid_argument, "row_pointers ends at ", pointers[rows], ", but columns has ",
         blocks, " elements");
  }
}

/// Zeros are left out, unless the blocks are the tiles themselves, so that the pattern survives.
Entries entries_for(const Tiles& tiles, Extents block) {
  return tiles.entries(block == Extents{tiles.layout.tile, tiles.layout.tile});
}

}  // namespace

Entries entries_of_coo(const Dims& shape, IndexSpan rows, IndexSpan columns, ValueSpan values) {
  const Extents extents = matrix_extents(shape);
  check_real(values);
  if (rows.size() != values.size() || columns.size() != values.size()) {
    fail(ErrorCode::invalid_argument, "rows, columns and values have ", rows.size(), ", ",
         columns.size(), " and ", values.size(), " elements, but must have the same number");
  }
  std::vector<Entry> list;
  list.reserve(values.size());
  for (std::int64_t i = 0; i < values.size(); ++i) {
    const std::int64_t row = index_below(extents.rows, "rows", rows, i);
    list.push_back(entry_of(row, index_below(extents.columns, "columns", columns, i), values, i));
  }
  return {extents, std::move(list)};
}

Entries entries_of_bsr(const Dims& shape, const Dims& block_shape, IndexSpan row_pointers,
                       IndexSpan columns, ValueSpan values) {
  const Extents extents = matrix_extents(shape);
  const Extents block = dividing_block(block_shape, extents);
  const Extents grid{extents.rows / block.rows, extents.columns / block.columns};
  const std::int64_t area = block.rows * block.columns;
  check_real(values);
  check_row_pointers(row_pointers, grid.rows, columns.size());
  if (values.size() % area != 0 || values.size() / area != columns.size()) {
    fail(ErrorCode::invalid_argument, "values has ", values.size(), " elements, but needs ", area,
         " for each of the ", columns.size(), " in columns");
  }

  std::vector<Entry> list;
  list.reserve(values.size());
  // Row by row, so that sorted arrays give a sorted list.
  for (std::int64_t row = 0; row < extents.rows; ++row) {
    const std::int64_t block_row = row / block.rows;
    for (std::int64_t k = row_pointers[block_row]; k < row_pointers[block_row + 1]; ++k) {
      const std::int64_t first_column =
          index_below(grid.columns, "columns", columns, k) * block.columns;
      const std::int64_t first_value = k * area + row % block.rows * block.columns;
      for (std::int64_t i = 0; i < block.columns; ++i) {
        list.push_back(entry_of(row, first_column + i, values, first_value + i));
      }
    }
  }
  return {extents, std::move(list)};
}

Coo<std::byte> to_coo(const Tiles& tiles) {
  const Entries entries = entries_for(tiles, {1, 1});
  Coo<std::byte> coo;
  coo.values.resize(entries.list().size() * size_of(tiles.dtype));
  for (const Entry& entry : entries.list()) {
    write_element(tiles.dtype, coo.values.data(), std::ssize(coo.rows), entry.value);
    coo.rows.push_back(entry.row);
    coo.columns.push_back(entry.column);
  }
  return coo;
}

Bsr<std::byte> to_bsr(const Tiles& tiles, const Dims& block_shape) {
  const Extents block = dividing_block(block_shape, tiles.layout.extents);
  const std::int64_t area = block.rows * block.columns;
  const Entries entries = entries_for(tiles, block);
  const std::vector<BlockPosition> blocks = occupied_blocks(entries, block);

  Bsr<std::byte> bsr;
  bsr.row_pointers.resize(entries.extents().rows / block.rows + 1);
  for (const auto [row, column] : blocks) {
    ++bsr.row_pointers[row + 1];
    bsr.columns.push_back(column);
  }
  std::partial_sum(bsr.row_pointers.begin(), bsr.row_pointers.end(), bsr.row_pointers.begin());
  bsr.values.resize(blocks.size() * area * size_of(tiles.dtype));
  for_each_entry(
      entries, block, blocks, [&](const Entry& entry, std::int64_t index, std::int64_t offset) {
        write_element(tiles.dtype, bsr.values.data(), index * area + offset, entry.value);
      });
  return bsr;
}

}  // namespace structjit::ops::block_sparse
