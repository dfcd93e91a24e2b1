#pragma once

#include "kit/cuda/entry.hpp"
#include "kit/gemm/job.hpp"
#include "kit/gemm/warp_mma.hpp"
#include "kit/tile/copy.hpp"

namespace structjit::kernels {

/// The portable and mma.sync tiers. A block does one job: all its threads copy, a few steps ahead,
/// and each warp multiplies its own rectangle of the result.
template <class Config>
struct ByWarps {
  using Job = typename Config::Job;
  using Arguments = TiledArguments<typename Job::Product>;
  using Data = typename Config::Data;
  using Memory = Stages<Job>;
  using Multiplier = Conditional<Config::kTensorCores, Mma, Fma>;
  static constexpr int kStages = Config::kStages;
  static constexpr int kWarpsAcross = Config::kColumns / Config::kWarpColumns;
  static constexpr int kThreads = Config::kTile / Config::kWarpRows * kWarpsAcross * kWarpThreads;
  static constexpr int kOccupancy = Config::kOccupancy;
  static constexpr int kStrips = Config::kWarpRows / kStripRows;

  static Lines<Data> lines_from(const Matrices& source, Corner corner) {
    const i64 offset =
        corner.matrix * source.stride + corner.line * source.row_stride + corner.index;
    return {static_cast<const Data*>(source.data) + offset, source.row_stride,
            static_cast<int>(source.rows) - corner.line,
            static_cast<int>(source.columns) - corner.index};
  }

  static void start_step(const Arguments& arguments, Job& job, int step, int stage) {
    job.move_to(arguments.product, step);
    start_fill<kThreads, Memory::LeftPanel::kLines, Memory::LeftPanel::kLength>(
        Memory::left(stage).panel, 0, 0, lines_from(arguments.left, job.left()), threadIdx.x);
#pragma unroll
    for (int piece = 0; piece < Job::kPieces; ++piece) {
      if (piece >= job.pieces()) break;
      const Corner place = Memory::place_of(piece);
      start_fill<kThreads, Memory::kPieceLines, Memory::kPieceLength>(
          Memory::right(stage).panel, place.line, place.index,
          lines_from(arguments.right, job.right(piece)), threadIdx.x);
    }
  }

  static void run(const Arguments& arguments) {
    Job job(arguments.product, blockIdx.x);
    const int warp = threadIdx.x / kWarpThreads;
    const int row = warp / kWarpsAcross * Config::kWarpRows;
    const int column = warp % kWarpsAcross * Config::kWarpColumns;
    const bool has_work = column < job.pieces() * (Config::kColumns / Job::kPieces);
    Strip<Config::kWarpColumns> sums[kStrips] = {};

    // The copies run kStages - 1 steps ahead, into the stage that was multiplied last.
    int stage = 0;
#pragma unroll 1
    for (int ahead = 0; ahead < job.steps() + kStages - 1; ++ahead) {
      const bool multiplies = ahead >= kStages - 1;
      if (multiplies) {
        wait_for_copies<kStages - 2>();
        __syncthreads();
      }
      if (ahead < job.steps()) start_step(arguments, job, ahead, stage);
      commit_copies();
      stage = stage + 1 == kStages ? 0 : stage + 1;
      if (multiplies && has_work) {
        Multiplier::multiply(sums, Memory::left(stage), row, Memory::right(stage), column);
      }
    }
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      job.store(arguments.product, sums[strip], row + strip * kStripRows, column);
    }
  }
};

}  // namespace structjit::kernels
