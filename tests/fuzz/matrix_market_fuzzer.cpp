// Whatever is read lies inside its matrix, and is read again from what the writer makes of it.

#include <algorithm>
#include <cmath>

#include "runtime/formats/matrix_market.hpp"
#include "runtime/formats/tiles.hpp"
#include "tests/fuzz/fuzzing.hpp"

void structjit::fuzzing::test_input(std::string_view input) {
  using namespace ops::block_sparse;
  const auto entries = unless_refused([&] { return parse_matrix_market(input); });
  if (!entries) return;
  for (const Entry& entry : entries->list()) {
    require(entry.row >= 0 && entry.row < entries->extents().rows);
    require(entry.column >= 0 && entry.column < entries->extents().columns);
  }
  const auto tiles = unless_refused(
      [&] { return Tiles::from_entries(*entries, 16, TileOrder::morton, DType::f16); });
  if (!tiles) return;
  check_layout(tiles->layout);

  const Entries written = tiles->entries(/*with_zeros=*/false);
  const Entries read = parse_matrix_market(to_matrix_market(written));
  require(read.extents() == written.extents());
  require(std::ranges::equal(read.list(), written.list(), [](const Entry& a, const Entry& b) {
    const bool both_nan = std::isnan(a.value) && std::isnan(b.value);
    return a.row == b.row && a.column == b.column &&
           (both_nan || static_cast<float>(a.value) == b.value);
  }));
}
