#pragma once

#include "kit/cuda/entry.hpp"
#include "kit/gemm/job.hpp"
#include "kit/gemm/warp_mma.hpp"
#include "kit/tile/smem_tile.hpp"

namespace structjit::kernels {

/// The portable and mma.sync tiers, after CUTLASS's multistage mainloop. A block does one job: all
/// its threads cp.async a few steps ahead, and each warp multiplies its own warp tile.
template <class Config>
struct MultistageGemm {
  using Job = typename Config::Job;
  using Arguments = TiledArguments<typename Job::Product>;
  using Data = typename Config::Data;
  using Memory = GemmStages<Job>;
  using Mma = Conditional<Config::kTensorCores, WarpMma, WarpFma>;
  static constexpr int kStages = Config::kStages;
  static constexpr int kWarpsAcross = Config::kColumns / Config::kWarpColumns;
  static constexpr int kThreads = Config::kTile / Config::kWarpRows * kWarpsAcross * kWarpThreads;
  static constexpr int kOccupancy = Config::kOccupancy;
  static constexpr int kFragments = Config::kWarpRows / kMmaM;

  static GmemTile<Data> tile_at(const Matrices& source, Coord coord) {
    const i64 offset = coord.matrix * source.stride + coord.line * source.row_stride + coord.index;
    return {static_cast<const Data*>(source.data) + offset, source.row_stride,
            static_cast<int>(source.rows) - coord.line,
            static_cast<int>(source.columns) - coord.index};
  }

  static void load_step(const Arguments& arguments, Job& job, int step, int stage) {
    job.move_to(arguments.product, step);
    cp_async_tile<kThreads, Memory::SmemA::kLines, Memory::SmemA::kLength>(
        Memory::a(stage).smem, 0, 0, tile_at(arguments.left, job.a_coord()), threadIdx.x);
#pragma unroll
    for (int piece = 0; piece < Job::kPieces; ++piece) {
      if (piece >= job.pieces()) break;
      const Coord place = Memory::place_of(piece);
      cp_async_tile<kThreads, Memory::kPieceLines, Memory::kPieceLength>(
          Memory::b(stage).smem, place.line, place.index,
          tile_at(arguments.right, job.b_coord(piece)), threadIdx.x);
    }
  }

  static void run(const Arguments& arguments) {
    Job job(arguments.product, blockIdx.x);
    const int warp = threadIdx.x / kWarpThreads;
    const int row = warp / kWarpsAcross * Config::kWarpRows;
    const int column = warp % kWarpsAcross * Config::kWarpColumns;
    const bool has_work = column < job.pieces() * (Config::kColumns / Job::kPieces);
    AccFragment<Config::kWarpColumns> acc[kFragments] = {};

    // The copies run kStages - 1 steps ahead, into the stage that was multiplied last.
    int stage = 0;
#pragma unroll 1
    for (int ahead = 0; ahead < job.steps() + kStages - 1; ++ahead) {
      const bool multiplies = ahead >= kStages - 1;
      if (multiplies) {
        cp_async_wait<kStages - 2>();
        __syncthreads();
      }
      if (ahead < job.steps()) load_step(arguments, job, ahead, stage);
      cp_async_commit();
      stage = stage + 1 == kStages ? 0 : stage + 1;
      if (multiplies && has_work) {
        Mma::multiply(acc, Memory::a(stage), row, Memory::b(stage), column);
      }
    }
#pragma unroll
    for (int m = 0; m < kFragments; ++m) {
      job.store(arguments.product, acc[m], row + m * kMmaM, column);
    }
  }
};

}  // namespace structjit::kernels
