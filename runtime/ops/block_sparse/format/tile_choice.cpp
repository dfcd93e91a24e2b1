#include "runtime/ops/block_sparse/format/tile_choice.hpp"

#include "runtime/core/dtype.hpp"
#include "runtime/ops/block_sparse/format/layout.hpp"

namespace structjit::block_sparse {
namespace {

/// What one tile of size T adds to a product, in units of what one scattered entry adds.
struct TileCost {
  double fixed;
  double for_each_row;    ///< Times T: reading the dense operand.
  double for_each_value;  ///< Times T * T: the arithmetic.

  [[nodiscard]] double at(double tile) const {
    return fixed + (for_each_row + for_each_value * tile) * tile;
  }
};

constexpr TileCost kOnTensorCores{1, 1, 0};
constexpr TileCost kOnGpuInFloat{1, 0, 1.0 / 6};
constexpr TileCost kOnCpu{4, 0, 1.0 / 4};

/// However fast the arithmetic is, emptier tiles than this waste too much memory.
constexpr double kLeastFill = 1.0 / 32;

}  // namespace

int choose_tile(const Entries& entries, DType dtype, DeviceKind device) {
  const TileCost cost = device == DeviceKind::cpu ? kOnCpu
                        : is_16_bit(dtype)        ? kOnTensorCores
                                                  : kOnGpuInFloat;
  const auto count = static_cast<double>(entries.list().size());
  int best = 1;
  double least = count;
  for (const int tile : kTileSizes) {
    if (tile == 1) continue;
    const auto tiles = static_cast<double>(occupied_blocks(entries, {tile, tile}).size());
    if (count < kLeastFill * tiles * tile * tile) break;
    if (tiles * cost.at(tile) < least) {
      best = tile;
      least = tiles * cost.at(tile);
    }
  }
  return best;
}

}  // namespace structjit::block_sparse
