#pragma once

#include <array>
#include <cstdint>

#include <structjit/export.hpp>
#include <structjit/stream.hpp>
#include <structjit/tensor.hpp>

// The options of the block-sparse products, and their untyped forms. The typed calls are in
// <structjit/block_sparse.hpp>.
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

struct SparseOperand {
  const PatternSummary& summary;
  /// int32, and aligned to 16 bytes. Its layout may change in any release, so it is never stored.
  const TensorView<const void>& schedule;
  /// Optional, int32 and on a GPU. If they no longer agree with the schedule when a product runs,
  /// as in a graph's replay they may not, its result is NaN.
  const TensorView<const void>* block_rows = nullptr;
  const TensorView<const void>* block_columns = nullptr;
};

struct SpmmMode {
  bool transpose = false;
  Activation activation = Activation::none;
  SparseRoute route = SparseRoute::automatic;
  StreamK stream_k = StreamK::automatic;
};

/// c = activation(op(a) b + bias). `values` is [tiles, tile, tile], and contiguous. `b` and `c` are
/// both matrices or both vectors. `bias` broadcasts to `c`, and varies along one axis at most.
STRUCTJIT_API void spmm(const Stream& stream, SpmmMode mode, SparseOperand a,
                        const TensorView<const void>& values, const TensorView<const void>& b,
                        const TensorView<void>& c, const TensorView<const void>* bias);

/// `values` gets the stored tiles of left right^T, with zeros in their padding. `left` is [rows, n]
/// and `right` is [columns, n], or both are vectors.
STRUCTJIT_API void sampled_product(const Stream& stream, SparseOperand pattern,
                                   const TensorView<const void>& left,
                                   const TensorView<const void>& right,
                                   const TensorView<void>& values);

/// What `SparseRoute::automatic` stands for.
STRUCTJIT_API SparseRoute route_for(const PatternSummary& pattern, DType dtype, DeviceKind device);

}  // namespace detail
}  // namespace structjit
