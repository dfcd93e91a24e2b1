#include "runtime/formats/tile_choice.hpp"

#include "runtime/formats/layout.hpp"
#include "runtime/formats/tile_cost.hpp"

namespace structjit::ops::block_sparse {
namespace {

/// However fast the arithmetic is, emptier tiles than this waste too much memory.
constexpr double kLeastFill = 1.0 / 32;

}  // namespace

int choose_tile(const Entries& entries, DType dtype, DeviceKind device) {
  const auto count = static_cast<double>(entries.list().size());
  int best = 1;
  double least = count;
  for (const int tile : kTileSizes) {
    if (tile == 1) continue;
    const auto tiles = static_cast<double>(occupied_blocks(entries, {tile, tile}).size());
    if (count < kLeastFill * tiles * tile * tile) break;
    if (tiles * tile_cost(tile, dtype, device) < least) {
      best = tile;
      least = tiles * tile_cost(tile, dtype, device);
    }
  }
  return best;
}

}  // namespace structjit::ops::block_sparse
