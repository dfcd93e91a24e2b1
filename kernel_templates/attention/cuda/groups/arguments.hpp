#pragma once

#include "attention/arguments.hpp"
#include "common/arguments.hpp"

// What the host passes to the kernels of the wgmma tier. The library includes this file too.
namespace structjit::kernels {

/// Shared memory for barriers and notes, beside the panels.
inline constexpr int kGroupBookkeepingBytes = 1536;

/// A block takes `kSummedRows` queries when their gradient is rounded.
inline constexpr int kSummedRows = 16;

struct GroupArguments {
  /// A tile of queries owns q and grad_out, and meets k and v. One of keys does the opposite.
  TensorMap owned[2];
  TensorMap met[2];
  AttentionArguments attention;
  /// Counts the tiles that have been taken after each block's first. If it is null, a block takes
  /// every gridDim-th tile.
  u32* tickets;
  /// In float. Of every 16 columns, 2i, 2i + 1, 2i + 8 and 2i + 9 lie together, as a lane has them.
  HeadTensor grad_q_sums;
};

}  // namespace structjit::kernels
