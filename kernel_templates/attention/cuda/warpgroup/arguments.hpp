#pragma once

#include "attention/arguments.hpp"
#include "kit/arguments.hpp"

// What the host passes to the kernels of the wgmma tier. The library includes this file too.
namespace structjit::kernels {

/// Shared memory for the mbarriers and the producer's metadata, beside the tiles.
inline constexpr int kWarpgroupBookkeepingBytes = 1536;

/// The queries that a block of ConvertDq takes.
inline constexpr int kDqAccumRows = 16;
inline constexpr int kDqAccumColumns = 8;

/// `Attention` is AttentionArguments or ArgumentsWithFunctions.
template <class Attention>
struct WarpgroupArguments {
  /// Those of q and grad_out, and of k and v.
  TensorMap maps[2][2];
  TensorMap bias_map;
  Attention attention;
  bool has_bias_map;
  bool has_maps;  ///< TMA cannot describe a tensor with no tokens, or with one that repeats.
  /// The dynamic tile scheduler's count of the tiles taken after each block's first. If it is null
  /// the schedule is static, and a block takes every gridDim-th tile.
  u32* tile_counter;
  /// dQ in float, as blocks of `kDqAccumColumns` that lie `stride` apart. A warp's part of one is
  /// contiguous as its accumulator fragment holds it.
  HeadTensor dq_accum;
};

template <class Config>
using WarpgroupArgumentsOf = WarpgroupArguments<ArgumentsOf<Config>>;

}  // namespace structjit::kernels
