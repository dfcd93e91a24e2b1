#include "runtime/formats/tiles.hpp"

#include <bit>
#include <cmath>
#include <utility>

#include "core/dtype.hpp"
#include "core/text.hpp"

namespace structjit::ops::block_sparse {
namespace {

/// Of the two nearest floats, the one whose last bit is set. Rounding that to 16 bits gives what
/// rounding the double itself would.
float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (nearest == value || !std::isfinite(nearest)) return nearest;
  const auto bits = std::bit_cast<std::uint32_t>(nearest);
  return std::bit_cast<float>((std::fabs(nearest) > std::fabs(value) ? bits - 1 : bits) | 1);
}

}  // namespace

void check_tile_type(DType dtype) {
  if (dtype == DType::f32 || is_16_bit(dtype)) return;
  fail(ErrorCode::invalid_type, "a block-sparse matrix cannot hold ", dtype,
       "; it holds f32, f16 or bf16");
}

void store_rounded(DType dtype, void* values, std::int64_t index, const Entry& entry) {
  write_element(dtype, values, index, is_16_bit(dtype) ? round_to_odd(entry.value) : entry.value);
  if (std::isinf(read_element(dtype, values, index).real()) && std::isfinite(entry.value)) {
    fail(ErrorCode::invalid_argument, "the value ", entry.value, " at row ", entry.row, ", column ",
         entry.column, " (counted from 0) overflows ", dtype, "; scale the matrix",
         dtype == DType::f16 ? " to at most 65504, or use bf16 or f32" : "");
  }
}

Tiles Tiles::zeros(Layout layout, DType dtype) {
  check_tile_type(dtype);
  const std::int64_t bytes = layout.tiles() * layout.tile_area() * size_of(dtype);
  try {
    std::vector<std::byte> values(bytes);
    return {std::move(layout), dtype, std::move(values)};
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_memory, "there is no room for ", bytes >> 20,
         " MiB of tiles; a smaller tile size stores fewer zeros");
  }
}

Tiles Tiles::from_entries(const Entries& entries, int tile, TileOrder order, DType dtype) {
  check_tile_size(tile);
  const std::vector<BlockPosition> blocks = occupied_blocks(entries, {tile, tile});
  Arrangement arrangement = arrange(entries.extents(), tile, blocks, order);
  Tiles tiles = zeros(std::move(arrangement.layout), dtype);
  for_each_entry(entries, {tile, tile}, blocks,
                 [&](const Entry& entry, std::int64_t block, std::int64_t offset) {
                   store_rounded(dtype, tiles.values.data(),
                                 arrangement.slots[block] * tiles.layout.tile_area() + offset,
                                 entry);
                 });
  return tiles;
}

Tiles Tiles::converted(DType other) const {
  Tiles result = zeros(layout, other);
  for_each_value([&](const Entry& entry, std::int64_t index) {
    store_rounded(other, result.values.data(), index, entry);
  });
  return result;
}

Entries Tiles::entries(bool with_zeros) const {
  std::vector<Entry> list;
  for_each_value([&](const Entry& entry, std::int64_t /*index*/) {
    if (with_zeros || entry.value != 0) list.push_back(entry);
  });
  return {layout.extents, std::move(list)};
}

double Tiles::value(std::int64_t index) const {
  return read_element(dtype, values.data(), index).real();
}

}  // namespace structjit::ops::block_sparse
