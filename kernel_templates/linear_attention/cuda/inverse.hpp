#pragma once

#include "linear_attention/cuda/chunk.hpp"

namespace structjit::kernels::linear_attention {

/// The inverse of I + A, for a strictly lower triangular A, in float32's precision.
///
/// It substitutes within the diagonal blocks of 16, and merges those by products. The shorter
/// series in the powers of A would cancel catastrophically when keys repeat.
template <int kChunk, bool kTensorCores>
struct TriangularInverse {
  using System = SmemTile<float, kChunk, kChunk>;
  using Block = AccFragment<kMmaM>;
  static constexpr int kBlocks = kChunk / kMmaM;

  /// Each warp has written its own rows of A, and gets those of the inverse. It has a barrier.
  static AccFragment<kChunk> of(System system) {
    __syncwarp();
    invert_diagonal(system);
    __syncthreads();

    // From R (I + A) = I: a block of R is -(the sum of those to its right times A) R_jj.
    using Mma = TieredMma<float, kTensorCores, false>;
    const int warp = warp_index();
    Block sums[kBlocks] = {};
    AccFragment<kChunk> inverse;
#pragma unroll
    for (int own = kBlocks - 1; own >= 0; --own) {
      const int first = kMmaM * own;
      Block block{};
      if (own == warp) {
        block = load_fragment<kMmaM>(k_major(system), first, first);
      } else if (own < warp && own < kBlocks - 1) {
        Mma::multiply_in_warp(block, sums[own], mn_major(system), first, first);
#pragma unroll
        for (float& element : block.at) element = -element;
      }
      if (own <= warp) {
#pragma unroll
        for (int left = 0; left < own; ++left)
          Mma::multiply_in_warp(sums[left], block, mn_major(system), kMmaM * left, first);
      }
#pragma unroll
      for (int i = 0; i < block.kCount; ++i) inverse.at[first / 2 + i] = block.at[i];
    }
    return inverse;
  }

 private:
  /// In place, with a column for each lane of half a warp.
  static void invert_diagonal(System system) {
    const int first = warp_row();
    const int column = lane_index() % kMmaM;
    float solved[kMmaM];
#pragma unroll
    for (int row = 0; row < kMmaM; ++row) {
      solved[row] = row == column ? 1.0F : 0.0F;
#pragma unroll
      for (int four = 0; four < row; four += 4) {
        Pack<float, 4> pack;
        pack.load(shared_pointer<float>(system.at(first + row, first + four)));
#pragma unroll
        for (int i = four; i < smallest(four + 4, row); ++i)
          solved[row] -= pack.get(i - four) * solved[i];
      }
    }
    __syncwarp();
    if (lane_index() >= kMmaM) return;
#pragma unroll
    for (int row = 0; row < kMmaM; ++row)
      *shared_pointer<float>(system.at(first + row, first + column)) = solved[row];
  }
};

}  // namespace structjit::kernels::linear_attention
