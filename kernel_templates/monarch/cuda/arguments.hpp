#pragma once

#include "kit/arguments.hpp"

// What the host passes to the family's own kernels. The library includes this file too.
namespace structjit::kernels {

/// A "unit" is 16 bytes: eight features of one row in global memory, and one feature of eight rows,
/// an "octet", in shared memory.
inline constexpr int kUnit = 8;

/// Weights are multiplied in "patches" of 32 by 32.
inline constexpr int kPatch = 32;
inline constexpr int kPatchBytes = 2 * kPatch * kPatch;

constexpr int patches_in(int extent) { return (extent + kPatch - 1) / kPatch; }

/// Of one octet in shared memory, which holds whole groups of eight units.
constexpr int plane_bytes(int features) { return (features + 63) / 64 * 64 * 16; }

/// A block-diagonal matrix, or the slice of it that one thread block has. 0 blocks is none at all.
struct FactorShape {
  int blocks = 0;
  int inputs = 0;
  int outputs = 0;
  int interleaved = 0;  ///< Adjacent features belong to adjacent blocks.
  int transposed = 0;   ///< In memory, the weights are inputs by outputs.

  [[nodiscard]] constexpr int patches() const {
    return blocks * patches_in(inputs) * patches_in(outputs);
  }
  [[nodiscard]] constexpr int features() const { return blocks * largest(inputs, outputs); }

  /// Whether dense weights can be copied 16 bytes at a time.
  [[nodiscard]] constexpr bool has_whole_units() const {
    return (transposed != 0 ? outputs : inputs) % kUnit == 0;
  }

  /// Otherwise each block's outputs take the place of its inputs.
  [[nodiscard]] constexpr bool moves() const { return interleaved == 0 && inputs != outputs; }
};

/// The `units` that a thread block has of each row lie in runs of `run`. If `turned`, adjacent
/// features come from one run after another, and `units` is a multiple of 8.
struct RowLayout {
  int units = 0;
  int run = 0;
  int turned = 0;
};

/// What RowTiles does with each tile of rows, in the order of the members. Any step but the first
/// may be empty. All are ints, so that it can be written into a kernel's source.
struct TileProgram {
  RowLayout main{};
  FactorShape before{};
  RowLayout other{};
  FactorShape summed{};  ///< Its gradient gains the products of the main and the other tile.
  int main_is_output = 0;
  FactorShape after{};
  RowLayout result{};

  int octets = 0;
  int warp_octets = 0;  ///< A warp multiplies this many at once.
  int warps = 0;
  /// Each eight features are permuted so that those this far apart lie in different banks. It is a
  /// multiple of 8, and 0 for no permutation.
  int stride = 0;
  int main_stages = 1;
  int other_stages = 0;   ///< At most `main_stages`.
  int keeps_weights = 0;  ///< In shared memory.

  [[nodiscard]] constexpr int main_features() const {
    return largest(largest(main.units, result.units) * kUnit,
                   largest(before.features(), after.features()));
  }
  [[nodiscard]] constexpr int main_bytes() const { return octets * plane_bytes(main_features()); }
  [[nodiscard]] constexpr int other_bytes() const {
    return octets * plane_bytes(other.units * kUnit);
  }
  [[nodiscard]] constexpr bool has_spare() const { return before.moves() || after.moves(); }

  /// Weights that are kept are read where they lie. Others are first packed into patches.
  [[nodiscard]] constexpr bool packs(const FactorShape& factor) const {
    return keeps_weights == 0 || !factor.has_whole_units();
  }

  // Shared memory starts with any weights.
  [[nodiscard]] constexpr int main_offset() const {
    return keeps_weights * (before.patches() + after.patches()) * kPatchBytes;
  }
  [[nodiscard]] constexpr int other_offset() const {
    return main_offset() + main_stages * main_bytes();
  }
  [[nodiscard]] constexpr int spare_offset() const {
    return other_offset() + other_stages * other_bytes();
  }
  [[nodiscard]] constexpr int zeros_offset() const {
    return spare_offset() + (has_spare() ? main_bytes() : 0);
  }
  [[nodiscard]] constexpr int shared_bytes() const { return zeros_offset() + 16; }
};

/// Unit u of a slice starts at element slice * slice_stride + u / run * pitch + u % run * 8 of a
/// row.
struct SlicedRows {
  void* data;
  i64 row_stride;
  int slice_stride;
  int pitch;
};

/// Packed patches, or else blocks with vector-aligned rows.
struct FactorWeights {
  const void* data;
  i64 block_stride;
  i64 row_stride;
};

/// The blocks of the grid take the slices in turn. Those of one slice, its "workers", share the
/// rows.
struct RowTileArguments {
  SlicedRows main;
  SlicedRows other;
  SlicedRows result;  ///< If its data is null, the steps from `after` on are left out.
  FactorWeights before;
  FactorWeights after;
  const void* bias;  ///< Of `after`, or null.
  i64 bias_stride;
  float* partials;  ///< [workers, blocks, outputs, inputs], or null if no gradient is wanted.
  i64 rows;
  u32 slices;
  u32 workers;
  bool descends;  ///< Passes alternate, so that each starts on what the last left in the L2 cache.
};

/// The weights are inputs by outputs, with vector-aligned rows. The bias is one row, and may be
/// null.
struct WideRowArguments {
  Matrix x;
  Matrices first;
  Matrices second;
  Matrix y;
  Matrix bias;
};

/// Where WideRows keeps a feature of `units` units. Features 1 and `stride` apart are in other
/// banks.
constexpr u32 wide_row_unit(u32 feature, u32 units, u32 stride) {
  return feature * (units | 1) + (stride % 2 == 0 ? feature / stride : 0);
}

/// For VectorGradients. The data are rows by features, and the data of either result may be null.
struct FactorGradientArguments {
  Matrices gradient;  ///< Of the outputs.
  Matrices inputs;
  Matrices weights;
  Matrices grad_inputs;
  Matrices grad_weights;
};

/// Copies weights into patches, in the order in which the lanes of a warp load them.
struct PatchArguments {
  static constexpr int kMostFactors = 3;
  static constexpr int kThreads = kPatchBytes / sizeof(u32);

  struct Factor {
    Matrices weights;  ///< Outputs by inputs.
    void* packed;
    int patches;
  };

  Factor factors[kMostFactors];
};

}  // namespace structjit::kernels
