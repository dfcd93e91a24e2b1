#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include <structjit/spmm.hpp>

#include "block_sparse/arguments.hpp"

// The lists that kernels walk a pattern by. They suit every Config, so they are made once.
namespace structjit::ops::block_sparse {

using detail::PatternSummary;

/// The most rows or columns of any operand, and the most lines in all the tiles together. It leaves
/// a kernel room to step past an edge in 32 bits.
inline constexpr std::int64_t kLargestExtent = std::numeric_limits<std::int32_t>::max() - 4095;

constexpr bool is_tile_size(std::int64_t tile) {
  return tile == 1 || tile == 16 || tile == 32 || tile == 64 || tile == 128;
}

/// The tiles are distinct and inside the matrix.
struct TileList {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t tile;
  std::span<const std::int32_t> block_rows;  ///< In the order of storage.
  std::span<const std::int32_t> block_columns;

  /// These only guide the choice of kernels.
  std::int64_t nonzeros;
  std::int64_t most_nonzeros_in_row;
  std::int64_t most_nonzeros_in_column;
};

struct Schedule {
  PatternSummary summary;
  std::vector<std::int32_t> words;
};

/// Takes time and memory in proportion to the tiles, block rows and block columns.
/// Throws an Error if the tile size or the extents are not supported.
Schedule make_schedule(const TileList& list);

/// Finds the lists in a schedule's words, on any device.
class ScheduleView {
 public:
  ScheduleView(const PatternSummary& summary, const void* words);

  static std::int64_t word_count(const PatternSummary& summary);

  /// The long rows lead the whole ones.
  [[nodiscard]] kernels::Runs runs(bool transposed, bool split) const;
  [[nodiscard]] const kernels::Link* links(bool transposed) const;
  [[nodiscard]] const kernels::Run* groups() const;

 private:
  const PatternSummary& summary_;
  const kernels::Run* start_;
};

}  // namespace structjit::ops::block_sparse
