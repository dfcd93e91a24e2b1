#pragma once

#include "kit/ptx/mma.hpp"
#include "kit/ptx/warp.hpp"

// Sums in the layout of the tensor cores' accumulators, and their way to global memory.
namespace structjit::kernels {

inline constexpr int kStripRows = 16;

/// One warp's 16 rows of `kColumns` sums. A lane has two rows, which it shares with three adjacent
/// lanes, and two adjacent columns of every eight.
template <int kColumns>
struct Strip {
  static constexpr int kCount = kColumns / 2;

  float at[kCount];

  static int row_of(int i) { return lane_index() / 4 + i / 2 % 2 * 8; }
  static int column_of(int i) { return lane_index() % 4 * 2 + i / 4 * 8 + i % 2; }

  void clear() {
#pragma unroll
    for (int i = 0; i < kCount; ++i) at[i] = 0;
  }

  /// `first` must be known when compiling, or the sums would leave the registers.
  template <int kWidth>
  Strip<kWidth> columns_from(int first) const {
    Strip<kWidth> part;
#pragma unroll
    for (int i = 0; i < part.kCount; ++i) part.at[i] = at[first / 2 + i];
    return part;
  }
};

/// Columns `first` to `first` + 15 as the left side of another product. No lane needs another's.
template <class T, int kColumns>
Square square_of(const Strip<kColumns>& strip, int first) {
  Square square;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    square.words[i] = pack_pair<T>(strip.at[first / 2 + 2 * i], strip.at[first / 2 + 2 * i + 1]);
  }
  return square;
}

}  // namespace structjit::kernels
