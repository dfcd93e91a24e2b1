#pragma once

#include "kit/ptx/mma.hpp"
#include "kit/ptx/warp.hpp"

// Register fragments, in the layout that mma.sync and wgmma share.
namespace structjit::kernels {

inline constexpr int kMmaM = 16;

/// An accumulator fragment: a lane's part of one warp's 16 rows by `kColumns`. A lane has two rows,
/// which it shares with the rest of its quad, and two adjacent columns of every eight.
template <int kColumns>
struct AccFragment {
  static constexpr int kCount = kColumns / 2;

  float at[kCount];

  static int row_of(int i) { return lane_index() / 4 + i / 2 % 2 * 8; }
  static int column_of(int i) { return lane_index() % 4 * 2 + i / 4 * 8 + i % 2; }

  void clear() {
#pragma unroll
    for (int i = 0; i < kCount; ++i) at[i] = 0;
  }

  /// `first` must be known when compiling, or the accumulator would go to local memory.
  template <int kWidth>
  AccFragment<kWidth> columns_from(int first) const {
    AccFragment<kWidth> part;
#pragma unroll
    for (int i = 0; i < part.kCount; ++i) part.at[i] = at[first / 2 + i];
    return part;
  }
};

/// Rounds columns `first` to `first` + 15 to the A fragment of another GEMM. The two layouts agree,
/// so no shuffle is needed.
template <class T, int kColumns>
OperandFragment to_a_fragment(const AccFragment<kColumns>& acc, int first) {
  OperandFragment fragment;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    fragment.words[i] = pack_pair<T>(acc.at[first / 2 + 2 * i], acc.at[first / 2 + 2 * i + 1]);
  }
  return fragment;
}

}  // namespace structjit::kernels
