#pragma once

#include "kit/cuda/entry.hpp"
#include "monarch/cuda/exact_product.hpp"
#include "monarch/cuda/strided_tile.hpp"

namespace structjit::kernels {

/// A batched multistage GEMM of any type, which reads and writes its operands at any strides. A
/// block does one job: all its threads copy, a few steps ahead, and each warp sums its own warp
/// tile.
template <class Config, StridedTile kTile>
class StridedProduct {
  using Data = typename Config::Data;
  using Multiplier = ExactProduct<Data, Config::kTensorCores>;
  static constexpr int kThreads = StridedTile::kThreads;
  static constexpr int kRows = kTile.left.extent;
  static constexpr int kColumns = kTile.right.extent;
  static constexpr int kDepth = kTile.left.depth;
  static constexpr int kStages = kTile.stages;
  static constexpr int kWarpsAcross = kTile.warps_across();
  static constexpr int kWarpRows = kRows / kTile.warps_down;
  static constexpr int kWarpColumns = kColumns / kWarpsAcross;
  static constexpr int kResultPitch = kTile.result_pitch();
  using Layout = AccFragment<kWarpColumns>;
  using Sums = typename Multiplier::Sum[kWarpRows / kMmaM][Layout::kCount];

 public:
  static void run(const ProductJobs& jobs, u32 job) {
    const ProductJobs::Place place = jobs.place_of(job);
    Sums sums = {};
    add_steps(sums, jobs, place);

    // The sums go through shared memory, so that adjacent threads write adjacent elements.
    cp_async_wait<0>();
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kWarpRows / kMmaM * Layout::kCount; ++i) {
      const int m = i / Layout::kCount;
      const int own = i % Layout::kCount;
      const int row = warp_row() + m * kMmaM + Layout::row_of(own);
      memory<Wide<Data>>()[row * kResultPitch + warp_column() + Layout::column_of(own)] =
          Multiplier::rounded(sums[m][own]);
    }
    __syncthreads();
    write(jobs, place);
  }

 private:
  using Left = SideLoader<Data, kTile.left, kThreads>;
  using Right = SideLoader<Data, kTile.right, kThreads>;
  template <class T>
  using ResultShare = TileShare<T, kRows, kColumns, kThreads>;

  template <class T>
  static T* memory() {
    extern __shared__ uint4 strided_memory[];
    return reinterpret_cast<T*>(strided_memory);
  }
  static Data* left_in(int stage) {
    return memory<Data>() + stage * (Left::kElements + Right::kElements);
  }
  static Data* right_in(int stage) { return left_in(stage) + Left::kElements; }

  static int warp_row() { return threadIdx.x / kWarpThreads / kWarpsAcross * kWarpRows; }
  static int warp_column() { return threadIdx.x / kWarpThreads % kWarpsAcross * kWarpColumns; }

  static void add_steps(Sums& sums, const ProductJobs& jobs, ProductJobs::Place place) {
    const ProductArguments& product = jobs.product;
    const int first = place.part * static_cast<int>(jobs.k_per_split);
    const int end = smallest(product.depth(), first + jobs.k_per_split);
    const auto own_part = [&](Matrices side) {
      side.columns = end;
      return side;
    };
    Left left(own_part(product.left), place.matrix, place.row_tile * kRows, first);
    Right right(own_part(product.right), place.matrix, place.column_tile * kColumns, first);
    const auto finish_step = [&](int stage) {
      cp_async_commit();
      left.finish_step(left_in(stage));
      right.finish_step(right_in(stage));
    };

    // The copies run kStages - 1 steps ahead, into the stage that was multiplied last. Past the end
    // they read nothing, and with no branch they can go between the products.
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage) {
      if (first + stage * kDepth < end) {
        left.start_step(left_in(stage));
        right.start_step(right_in(stage));
      }
      finish_step(stage);
    }
    constexpr int kLeftAt = Left::kThroughRegisters ? 0 : kDepth / 4;
    constexpr int kRightAt = 2 * kLeftAt;
    int spare = kStages - 1;
#pragma unroll 1
    for (int depth = first; depth < end; depth += kDepth) {
      const int stage = spare + 1 == kStages ? 0 : spare + 1;
      cp_async_wait<kStages - 2>();
      __syncthreads();
      multiply<0, kLeftAt>(sums, product, stage);
      left.start_step(left_in(spare));
      multiply<kLeftAt, kRightAt>(sums, product, stage);
      right.start_step(right_in(spare));
      multiply<kRightAt, kDepth>(sums, product, stage);
      finish_step(spare);
      spare = stage;
    }
  }

  template <int kFirst, int kEnd>
  static void multiply(Sums& sums, const ProductArguments& product, int stage) {
    const typename Left::Staged left{left_in(stage), product.conjugates_left};
    const typename Right::Staged right{right_in(stage), product.conjugates_right};
#pragma unroll Config::kTensorCores ? 8 : 4
    for (int depth = kFirst; depth < kEnd; depth += Multiplier::kK)
      Multiplier::add(sums, left.from(warp_row(), depth), right.from(warp_column(), depth));
  }

  static void write(const ProductJobs& jobs, ProductJobs::Place place) {
    const ProductArguments& product = jobs.product;
    const int top = place.row_tile * kRows;
    const int leftmost = place.column_tile * kColumns;
    const auto sum_at = [](int i) -> Wide<Data>& {
      return memory<Wide<Data>>()[ResultShare<Data>::place_of(i, kResultPitch)];
    };
    if (product.bias.data != nullptr && place.part == 0) {
      Matrices bias = product.bias;
      bias.rows = product.result.rows;
      bias.columns = product.result.columns;
      ResultShare<const Data>(bias, place.matrix, top, leftmost)
          .for_each([&](int i, const Data* from, bool inside) {
            if (inside) sum_at(i) = sum_at(i) + widen(*from);
          });
    }
    if (jobs.partials.data != nullptr) {
      ResultShare<Wide<Data>>(jobs.partials, place.part * product.result.count + place.matrix, top,
                              leftmost)
          .for_each([&](int i, Wide<Data>* to, bool inside) {
            if (inside) *to = sum_at(i);
          });
    } else {
      ResultShare<Data>(product.result, place.matrix, top, leftmost)
          .for_each([&](int i, Data* to, bool inside) {
            const Data element = narrow<Data>(sum_at(i));
            if (inside) *to = element;
          });
    }
  }
};

/// The blocks take the jobs of one product after another.
template <class Config>
struct StridedProducts {
  using Arguments = StridedArguments;
  static constexpr int kThreads = StridedTile::kThreads;
  static constexpr int kOccupancy = Config::kOccupancy;

  template <int kProduct = Config::kTiles.count - 1>
  static void run(const Arguments& arguments) {
    if constexpr (kProduct > 0) {
      if (blockIdx.x < arguments.first_blocks[kProduct]) return run<kProduct - 1>(arguments);
    }
    StridedProduct<Config, Config::kTiles.at[kProduct]>::run(
        arguments.jobs[kProduct], blockIdx.x - arguments.first_blocks[kProduct]);
  }
};

}  // namespace structjit::kernels
