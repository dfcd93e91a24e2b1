#pragma once

#include "common/cuda/entry.hpp"
#include "monarch/product.hpp"

namespace structjit::kernels {

/// For the types that Strips cannot hold. It takes any strides. A thread has every sixteenth row
/// and column of its block's tile.
template <class Config>
class StridedProduct {
  using Data = typename Config::Data;
  static constexpr int kTile = kStridedTile;
  static constexpr int kStep = 16;
  static constexpr int kOwn = kTile / kStep;
  using Buffer = Data[kStep][kTile + 1];

 public:
  using Arguments = ProductJobs;
  static constexpr int kThreads = kStridedThreads;

  static void run(const Arguments& jobs) {
    __shared__ Buffer by_rows;
    __shared__ Buffer by_columns;
    const ProductArguments& product = jobs.product;
    const ProductJobs::Place place = jobs.place_of(blockIdx.x, 1);
    const i64 top = i64{place.row_tile} * kTile;
    const i64 left = i64{place.column_tile} * kTile;
    const i64 end = smallest((place.part + 1) * jobs.part_depth, product.depth());
    const int row = threadIdx.x / kStep;
    const int column = threadIdx.x % kStep;

    Data sums[kOwn][kOwn] = {};
    for (i64 first = place.part * jobs.part_depth; first < end; first += kStep) {
      fill(by_rows, product.left, place.matrix, top, first, end, product.conjugates_left);
      fill(by_columns, product.right, place.matrix, left, first, end, product.conjugates_right);
      __syncthreads();
#pragma unroll 4
      for (int k = 0; k < kStep; ++k) {
#pragma unroll
        for (int i = 0; i < kOwn * kOwn; ++i) {
          Data& sum = sums[i / kOwn][i % kOwn];
          sum = multiply_add(by_rows[k][row + i / kOwn * kStep],
                             by_columns[k][column + i % kOwn * kStep], sum);
        }
      }
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < kOwn * kOwn; ++i) {
      const i64 r = top + row + i / kOwn * kStep;
      const i64 c = left + column + i % kOwn * kStep;
      if (r < product.result.rows && c < product.result.columns)
        write_sum<Data>(jobs, place, r, c, sums[i / kOwn][i % kOwn]);
    }
  }

 private:
  static void fill(Buffer& buffer, const Matrices& side, int matrix, i64 first, i64 first_depth,
                   i64 end, bool conjugates) {
    const bool along_depth = llabs(side.column_stride) < llabs(side.row_stride);
#pragma unroll
    for (int round = 0; round < kOwn; ++round) {
      const u32 number = round * kThreads + threadIdx.x;
      const int extent = along_depth ? number / kStep : number % kTile;
      const int depth = along_depth ? number % kStep : number / kTile;
      const bool inside = first + extent < side.rows && first_depth + depth < end;
      const i64 offset = side.offset(matrix, first + extent, first_depth + depth);
      const Data element = inside ? static_cast<const Data*>(side.data)[offset] : Data(0);
      buffer[depth][extent] = conjugates ? conjugate(element) : element;
    }
  }
};

}  // namespace structjit::kernels
