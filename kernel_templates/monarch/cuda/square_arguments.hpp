#pragma once

#include "butterfly/arguments.hpp"
#include "kit/arguments.hpp"

// What the host passes to the kernels for square blocks. The library includes this file too.
namespace structjit::kernels {

/// A Monarch matrix whose blocks are square, so that each of one factor's blocks gives one feature
/// to each of the other's. All are ints, so that it can be written into a kernel's source.
struct SquareProgram {
  int first_size;  ///< Of a block, and so the number of the other factor's blocks.
  int second_size;
  int interleaves_first;  ///< Otherwise it is the second factor whose features interleave.
  int backward;

  int cluster;  ///< Each thread block has an equal share of both factors' blocks.
  int stages;   ///< Three of them are in use, and the others are being loaded.

  /// In a tile. They are N of mma.sync, and K of a gradient's.
  [[nodiscard]] constexpr int rows() const { return 8 << backward; }
  [[nodiscard]] constexpr int features() const { return first_size * second_size; }
  [[nodiscard]] constexpr int own_features() const { return features() / cluster; }

  /// A warp has 16 rows or columns of 8 blocks.
  [[nodiscard]] constexpr int factor_threads() const { return own_features() / 4; }
  /// Four warps' rows make a wgmma, but it cannot read a tile that is interleaved. Only the forward
  /// pass takes such blocks.
  [[nodiscard]] constexpr bool by_wgmma() const {
    return second_size == 64 && (first_size < 64 || interleaves_first == 0);
  }
  /// With wgmma, and going backward, each factor has its own warps.
  [[nodiscard]] constexpr int threads() const {
    return factor_threads() * (backward != 0 || by_wgmma() ? 2 : 1);
  }

  // Shared memory holds weights, stages, two buffers of the middle, and two mbarriers. Going
  // forward the factors share the first two, and the first factor's weights move to registers.
  [[nodiscard]] constexpr int tile_bytes() const { return 2 * rows() * own_features(); }
  [[nodiscard]] constexpr int weights_offset(bool first) const {
    return first ? 0 : backward * 2 * own_features() * first_size;
  }
  [[nodiscard]] constexpr int stages_offset(bool first) const {
    const int sizes = backward != 0 ? first_size + second_size : largest(first_size, second_size);
    return 2 * own_features() * sizes + (first ? 0 : backward * stages * tile_bytes());
  }
  [[nodiscard]] constexpr int middle_offset(bool first) const {
    return stages_offset(false) + (stages + (first ? 2 : 0)) * tile_bytes();
  }
  [[nodiscard]] constexpr int barriers_offset() const {
    return middle_offset(backward != 0) + 2 * tile_bytes();
  }
  [[nodiscard]] constexpr int shared_bytes() const { return barriers_offset() + 16; }
};

/// The clusters take the stacks in turn. Those of one stack, its workers, share the rows.
struct SquareArguments {
  struct Factor {
    Matrices weights;  ///< Outputs by inputs, stack after stack, with vector-aligned rows.
    Rows data;         ///< x for the first factor. For the second, the gradient of y.
    /// [workers, stacks, blocks, features of `data`, features of the middle], or null.
    float* partials;
  };

  Factor first;
  Factor second;
  Rows result;     ///< y, or the gradient of x. Like the bias, it has a size of 0 if it is absent.
  Rows bias;       ///< Going backward, a row of float sums for each worker.
  bool wide_bias;  ///< Float, going forward.
  i64 rows;
  u32 stacks;
  u32 workers;
};

}  // namespace structjit::kernels
