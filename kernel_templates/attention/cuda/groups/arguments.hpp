#pragma once

#include "attention/arguments.hpp"
#include "kit/arguments.hpp"

// What the host passes to the kernels of the wgmma tier. The library includes this file too.
namespace structjit::kernels {

/// Shared memory for barriers and notes, beside the panels.
inline constexpr int kGroupBookkeepingBytes = 1536;

/// A block takes `kSummedRows` queries when their gradient is rounded.
inline constexpr int kSummedRows = 16;
inline constexpr int kSummedColumns = 16;

struct GroupArguments {
  /// Those of q and grad_out, and of k and v.
  TensorMap maps[2][2];
  AttentionArguments attention;
  bool has_maps;  ///< TMA cannot describe a tensor with no tokens, or with one that repeats.
  /// Counts the tiles that have been taken after each block's first. If it is null, a block takes
  /// every gridDim-th tile.
  u32* tickets;
  /// In float, as blocks of `kSummedColumns` that lie `stride` apart. In a block, columns 2i, 2i +
  /// 1, 2i + 8 and 2i + 9 are adjacent, as a lane has them.
  HeadTensor grad_q_sums;
};

}  // namespace structjit::kernels
