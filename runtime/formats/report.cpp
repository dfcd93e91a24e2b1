#include "runtime/formats/report.hpp"

#include <algorithm>
#include <cmath>

#include "core/text.hpp"
#include "runtime/formats/tile_choice.hpp"

namespace structjit {
namespace {

double share(std::int64_t part, std::int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

double to_two_places(double value) { return std::round(100 * value) / 100; }

}  // namespace

SparseReport ops::block_sparse::report_on(const SparsePattern& pattern, const Tiles& tiles,
                                          DeviceKind device) {
  const Layout& layout = tiles.layout;
  const Extents grid = layout.grid();
  const std::vector<std::int64_t> pointers = pattern.row_pointers();
  std::int64_t longest = 0;
  std::int64_t empty = 0;
  for (std::int64_t row = 0; row < grid.rows; ++row) {
    longest = std::max(longest, pointers[row + 1] - pointers[row]);
    empty += pointers[row + 1] == pointers[row];
  }
  const Entries nonzeros = tiles.entries(/*with_zeros=*/false);
  return {.tile = layout.tile,
          .tiles = layout.tiles(),
          .nonzeros = std::ssize(nonzeros.list()),
          .density = share(layout.tiles(), grid.rows * grid.columns),
          .fill = share(std::ssize(nonzeros.list()), layout.tiles() * layout.tile_area()),
          .empty_block_rows = empty,
          .longest_block_row = longest,
          .imbalance = share(longest * (grid.rows - empty), layout.tiles()),
          .route = detail::route_for(detail::operand_of(pattern).summary, tiles.dtype, device),
          .suggested_tile = choose_tile(nonzeros, tiles.dtype, device)};
}

std::string to_string(const SparseReport& report) {
  return concat(report.tiles, " tiles of ", report.tile, ", ", to_two_places(100 * report.density),
                "% of the grid\n", report.nonzeros, " non-zeros, which fill ",
                to_two_places(100 * report.fill),
                "% of them\nlongest block row: ", report.longest_block_row, " tiles, ",
                to_two_places(report.imbalance), " times the mean; ", report.empty_block_rows,
                " are empty\nroute: ", report.route == SparseRoute::rows ? "rows" : "tiles",
                "; suggested tile: ", report.suggested_tile);
}

}  // namespace structjit
