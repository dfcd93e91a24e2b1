#pragma once

#include "kit/cuda/entry.hpp"
#include "kit/gemm/job.hpp"
#include "kit/gemm/warpgroup_mma.hpp"
#include "kit/pipeline/mbarrier_pipeline.hpp"
#include "kit/ptx/barrier.hpp"
#include "kit/ptx/tma.hpp"

namespace structjit::kernels {

/// The wgmma tier. The last warp feeds a ring of stages by TMA, and runs ahead into the next job
/// while the groups before it multiply and store. The blocks of a cluster take adjacent jobs with
/// one Left operand, and each fetches a share of it for all of them.
///
/// A tile of under 64 rows is multiplied as if it had them, and the sums of the rest are dropped:
/// such tiles wait for the L2 cache, and not for the tensor cores.
template <class Config>
struct ByGroups {
  using Job = typename Config::Job;
  using Arguments = TiledArguments<typename Job::Product>;
  using Memory = Stages<Job>;
  using Place = Ring<Config::kStages>;
  static constexpr int kCluster = Config::kCluster;
  static constexpr int kGroupsAcross = Config::kColumns / Config::kGroupColumns;
  static constexpr int kGroups = largest(Config::kTile / kGroupRows, 1) * kGroupsAcross;
  static constexpr int kConsumerWarps = kGroups * kGroupThreads / kWarpThreads;
  static constexpr int kThreads = (kConsumerWarps + 1) * kWarpThreads;
  static constexpr int kOccupancy = kGroups == 1 ? 2 : 1;
  static constexpr int kMostLinesInBox = 256;
  static_assert(kCluster == 1 || !Job::kBatched);

  /// Jobs may come longest first, so dealing them out forward and backward in turn evens out the
  /// blocks.
  static u32 job_in(u32 round) {
    const u32 deal = round / Job::kSeries;
    const u32 series = deal * gridDim.x + (deal % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
    return series * Job::kSeries + round % Job::kSeries;
  }

  static void start(u32 to, const TensorMap& map, Corner from, int line, int index,
                    Barrier filled) {
    if constexpr (Job::kBatched) {
      start_box(to, map, 0, from.matrix, from.line + line, from.index + index, filled);
    } else {
      start_box(to, map, from.line + line, from.index + index, filled);
    }
  }

  static void start_left(const Arguments& arguments, const Place& ring, Corner from) {
    using Panel = typename Memory::LeftPanel;
    const int line = blockIdx.x % kCluster * (Panel::kLines / kCluster);
#pragma unroll
    for (int index = 0; index < Panel::kLength; index += Panel::kChunk) {
      const u32 to = Memory::left(ring.stage).panel.unpermuted(line, index);
      if constexpr (kCluster == 1) {
        start(to, arguments.left_map, from, 0, index, ring.filled());
      } else {
        start_box_to_cluster<kCluster>(to, arguments.left_map, from.line + line, from.index + index,
                                       ring.filled());
      }
    }
  }

  static void start_right(const Arguments& arguments, const Place& ring, int piece, Corner from) {
    const auto panel = Memory::right(ring.stage).panel;
    const Corner place = Memory::place_of(piece);
#pragma unroll
    for (int line = 0; line < Memory::kPieceLines; line += kMostLinesInBox) {
#pragma unroll
      for (int index = 0; index < Memory::kPieceLength; index += panel.kChunk) {
        start(panel.unpermuted(place.line + line, place.index + index), arguments.right_map, from,
              line, index, ring.filled());
      }
    }
  }

  static void produce(const Arguments& arguments, Job job, Place ring) {
    constexpr int kPieceBytes = Memory::RightPanel::kBytes / Job::kPieces;
    for (u32 round = 0; job_in(round) < arguments.jobs; ++round) {
      const Job next(arguments.product, smallest<u32>(job_in(round + 1), arguments.jobs - 1));
#pragma unroll 1
      for (int step = 0; step < job.steps(); ++step, ring.advance()) {
        job.move_to(arguments.product, step);
        Corner pieces[Job::kPieces];
#pragma unroll
        for (int piece = 0; piece < Job::kPieces; ++piece) pieces[piece] = job.right(piece);
        ring.wait_until_emptied();
        if (!is_elected()) continue;
        ring.filled().arrive_expecting(Memory::LeftPanel::kBytes + job.pieces() * kPieceBytes);
        start_left(arguments, ring, job.left());
#pragma unroll
        for (int piece = 0; piece < Job::kPieces; ++piece) {
          if (piece < job.pieces()) start_right(arguments, ring, piece, pieces[piece]);
        }
      }
      job = next;
    }
  }

  static void release(Barrier emptied) {
    if constexpr (kCluster == 1) {
      emptied.arrive_if(lane_index() == 0);
    } else if (lane_index() < kCluster) {
      emptied.arrive_in(lane_index());
    }
  }

  static void consume(const Arguments& arguments, Job job, Place ring, int warp) {
    const int group = warp / 4;
    const int row = group / kGroupsAcross * kGroupRows;
    const int column = group % kGroupsAcross * Config::kGroupColumns;
    for (u32 round = 0; job_in(round) < arguments.jobs; ++round) {
      const Job next(arguments.product, smallest<u32>(job_in(round + 1), arguments.jobs - 1));
      Strip<Config::kGroupColumns> sums{};
      pin(sums);
      Barrier in_use{};
#pragma unroll 1
      for (int step = 0; step < job.steps(); ++step, ring.advance()) {
        ring.wait_until_filled();
        open_products();
        start_product(sums, Memory::left(ring.stage), row, Memory::right(ring.stage), column);
        commit_products();
        wait_for_products<1>();
        if (step > 0) release(in_use);
        in_use = ring.emptied();
      }
      wait_for_products<0>();
      pin(sums);
      if (job.steps() > 0) release(in_use);
      const int own_row = row + warp % 4 * kStripRows;
      if (own_row < Config::kTile) job.store(arguments.product, sums, own_row, column);
      job = next;
    }
  }

  static void run(const Arguments& arguments) {
    const int warp = warp_index();
    const Place ring{dynamic_shared() + Config::kStages * Memory::kBytes};
    const Job job(arguments.product, job_in(0));
    if (threadIdx.x == 0) {
      ring.initialise(kConsumerWarps * kCluster);
      publish_barriers();
    } else if (threadIdx.x == kThreads - 1 && arguments.left.rows * arguments.left.columns > 0 &&
               arguments.right.rows * arguments.right.columns > 0) {
      prefetch(arguments.left_map);
      prefetch(arguments.right_map);
    }
    kCluster == 1 ? __syncthreads() : synchronize_cluster();
    if (warp == kConsumerWarps) {
      produce(arguments, job, ring);
    } else {
      consume(arguments, job, ring, warp);
    }
    // A block's barriers must outlive the others' arrivals.
    if constexpr (kCluster > 1) synchronize_cluster();
  }
};

}  // namespace structjit::kernels
