#pragma once

#include <array>
#include <cstdint>

#include <structjit/call.hpp>

// The options of the block-sparse products, which are in <structjit/block_sparse.hpp>.
namespace structjit {

/// `gelu` is the form with tanh.
enum class Activation { none, relu, gelu, silu, tanh, sigmoid };

enum class SparseRoute {
  automatic,  ///< Chosen from the fill of the tiles, the type and the kind of device.
  tiles,      ///< Multiplies whole tiles, with their zeros. A tile size of 1 takes `rows` instead.
  rows,       ///< Goes row by row, and skips the zeros in tiles larger than 1.
};

/// Whether a GPU splits long block rows over thread blocks. The CPU never does.
enum class StreamK { automatic, on, off };

namespace detail {

/// What the host knows about a pattern. It is made with the schedule, and means nothing without it.
struct PatternSummary {
  /// The matrix by rows, or by columns.
  struct Side {
    std::int64_t most_tiles;     ///< In one block row.
    std::int64_t most_nonzeros;  ///< In one row.
    std::int64_t long_rows;      ///< Block rows with more than `piece_length` tiles.
    std::int64_t pieces;         ///< What those are cut into.
  };

  std::int64_t rows;
  std::int64_t columns;
  std::int64_t tile;
  std::int64_t tiles;
  std::int64_t nonzeros;
  std::int64_t piece_length;
  std::int64_t groups;
  std::array<Side, 2> sides;
};

/// What `SparseRoute::automatic` stands for.
STRUCTJIT_API SparseRoute route_for(const PatternSummary& pattern, DType dtype, DeviceKind device);

}  // namespace detail
}  // namespace structjit
