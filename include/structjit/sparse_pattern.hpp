#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <structjit/export.hpp>
#include <structjit/spmm.hpp>
#include <structjit/stream.hpp>
#include <structjit/tensor.hpp>

namespace structjit {

/// The order of the tiles in memory. The matrix is the same in either.
enum class TileOrder { row_major, morton };

/// Asks for the tile size at which products are expected to be fastest, on the stream's device.
inline constexpr int kAutomaticTile = 0;

struct TilingOptions {
  /// 1, 16, 32, 64, 128 or kAutomaticTile. At 1, the format is CSR.
  int tile = 32;
  TileOrder order = TileOrder::row_major;
};

/// A tile's weight is the sum of its absolute values. One that holds a NaN outweighs any.
struct PruningOptions {
  /// As in TilingOptions. The automatic size keeps every non-zero, so it goes with no pruning.
  int tile = 32;
  /// Only tiles that weigh more are kept.
  double threshold = 0;
  /// At most this share of the grid's tiles is kept, heaviest first.
  double keep = 1;
  TileOrder order = TileOrder::row_major;
};

/// Which square tiles of a matrix are stored, with the schedule that the products follow on one
/// device. It is immutable, cheap to copy, and must outlive the queued work that uses it.
class STRUCTJIT_API SparsePattern {
 public:
  /// Stored tile i is at (block_rows[i], block_columns[i]) in the grid of tiles. Any order will do,
  /// but no tile may come twice. The tiles are taken to be full when a route is chosen.
  SparsePattern(const Stream& stream, const Dims& shape, int tile,
                std::span<const std::int32_t> block_rows,
                std::span<const std::int32_t> block_columns);

  /// The same pattern on the stream's device.
  [[nodiscard]] SparsePattern to(const Stream& stream) const;

  [[nodiscard]] Device device() const;
  [[nodiscard]] Dims shape() const;
  [[nodiscard]] int tile() const;
  [[nodiscard]] std::int64_t tiles() const;
  /// [tiles, tile, tile]. Tiles at the edges are stored whole.
  [[nodiscard]] Dims values_shape() const;

  /// The first order that the tiles are in, if any.
  [[nodiscard]] std::optional<TileOrder> order() const;

  /// In host memory, and in the order of storage.
  [[nodiscard]] std::span<const std::int32_t> block_rows() const;
  [[nodiscard]] std::span<const std::int32_t> block_columns() const;

  /// How many tiles lie above each block row, and then their total.
  [[nodiscard]] std::vector<std::int64_t> row_pointers() const;

  // Copy only, so that no pattern is ever left empty.
  SparsePattern(const SparsePattern&) = default;
  SparsePattern& operator=(const SparsePattern&) = default;
  ~SparsePattern() = default;

 private:
  friend struct PatternState;
  explicit SparsePattern(std::shared_ptr<const struct PatternState> state);

  std::shared_ptr<const PatternState> state_;
};

namespace detail {

STRUCTJIT_API const PatternSummary& summary_of(const SparsePattern& pattern);
/// A group of the schedule and the summary, in that order.
STRUCTJIT_API Arg arg_of(const SparsePattern& pattern);

/// All the non-zeros, the most in one row, and the most in one column.
using NonzeroCounts = std::array<std::int64_t, 3>;

/// As the constructor, but in host memory and with no need for the CPU back end.
STRUCTJIT_API SparsePattern host_pattern(const Dims& shape, int tile,
                                         std::span<const std::int32_t> block_rows,
                                         std::span<const std::int32_t> block_columns,
                                         const std::optional<NonzeroCounts>& counts = {});

}  // namespace detail
}  // namespace structjit
