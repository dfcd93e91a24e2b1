#pragma once

#include <cstdint>

#include <structjit/device.hpp>

#include "core/dtype.hpp"

namespace structjit::ops::block_sparse {

/// How many scattered entries take as long to multiply as one whole tile. The term in the tile's
/// side is for reading the dense operand, and that in its area is for the arithmetic.
constexpr double tile_cost(std::int64_t tile, DType dtype, DeviceKind device) {
  const auto side = static_cast<double>(tile);
  if (device == DeviceKind::cpu) return 4 + side * side / 4;
  return is_16_bit(dtype) ? 1 + side : 2.5 * side + side * side / 7;
}

}  // namespace structjit::ops::block_sparse
