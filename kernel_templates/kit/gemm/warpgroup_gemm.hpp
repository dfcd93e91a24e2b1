#pragma once

#include "kit/cuda/entry.hpp"
#include "kit/gemm/job.hpp"
#include "kit/gemm/warpgroup_mma.hpp"
#include "kit/pipeline.hpp"
#include "kit/ptx/barrier.hpp"
#include "kit/ptx/tma.hpp"

namespace structjit::kernels {

/// The wgmma tier: a persistent, warp-specialised GEMM. The last warp is the producer. It fills an
/// mbarrier pipeline by TMA, and runs ahead into the next job while the consumer warpgroups
/// multiply and store. The blocks of a cluster take adjacent jobs with the same tile of A, and each
/// multicasts a share of it.
///
/// If kDefers, a job's rounded results wait in registers, and are stored a part at a time during
/// the next job's mainloop. Those registers come from the producer, which is then a whole
/// warpgroup.
///
/// A tile of under 64 rows is multiplied as if it had them, and the extra rows are dropped: such
/// tiles are bound by the L2 cache, and not by the tensor cores.
template <class Config>
struct WarpgroupGemm {
  using Job = typename Config::Job;
  using Arguments = TiledArguments<typename Job::Product>;
  using Memory = GemmStages<Job>;
  using Mainloop = MbarrierPipeline<Config::kStages>;
  static constexpr int kCluster = Config::kCluster;
  static constexpr int kWarpgroupsAcross = Config::kColumns / Config::kWarpgroupN;
  static constexpr int kWarpgroups = largest(Config::kTile / kWgmmaM, 1) * kWarpgroupsAcross;
  static constexpr int kConsumerWarps = kWarpgroups * kWarpgroupThreads / kWarpThreads;
  static constexpr bool kDefers = Config::kDefers;
  static constexpr int kThreads = (kConsumerWarps + (kDefers ? 4 : 1)) * kWarpThreads;
  static constexpr int kOccupancy = kWarpgroups == 1 ? 2 : 1;
  static constexpr int kMostLinesInBox = 256;
  static_assert(kCluster == 1 || !Job::kBatched);
  static_assert(!kDefers || kWarpgroups == 2);

  /// A warp's results from the job before.
  struct Deferred {
    static constexpr int kParts = Config::kWarpgroupN / RoundedPart::kColumns;

    Job job;
    int row;
    int column;
    bool exists = false;
    RoundedPart parts[kParts] = {};

    void take(const Arguments& arguments, const Job& finished,
              const AccFragment<Config::kWarpgroupN>& acc) {
      job = finished;
      exists = true;
#pragma unroll
      for (int i = 0; i < kParts; ++i)
        parts[i] = job.round_part(arguments.product, acc, i * RoundedPart::kColumns, row, column);
    }

    /// Stores the share of one of `steps`.
    void store(const Arguments& arguments, u32 step, u32 steps) {
      if (!exists) return;
#pragma unroll
      for (u32 i = 0; i < kParts; ++i) {
        if (i * steps / kParts != step) continue;
        // Otherwise every part's addresses would be held in registers throughout the mainloop.
        u32 own_row = row;
        fence_register(own_row);
        job.store_part(arguments.product, parts[i], i * RoundedPart::kColumns, own_row, column);
      }
      exists = step + 1 < steps;
    }
  };

  static u32 scheduled_job(u32 round) {
    return dealt_job(round / Job::kSeries) * Job::kSeries + round % Job::kSeries;
  }

  static void load(u32 to, const TensorMap& map, Coord from, int line, int index, Mbarrier full) {
    if constexpr (Job::kBatched) {
      tma_load(to, map, 0, from.matrix, from.line + line, from.index + index, full);
    } else {
      tma_load(to, map, from.line + line, from.index + index, full);
    }
  }

  static void load_a(const Arguments& arguments, const Mainloop& pipeline, Coord from) {
    using SmemTile = typename Memory::SmemA;
    const int line = blockIdx.x % kCluster * (SmemTile::kLines / kCluster);
#pragma unroll
    for (int index = 0; index < SmemTile::kLength; index += SmemTile::kChunk) {
      const u32 to = Memory::a(pipeline.stage).smem.unswizzled(line, index);
      if constexpr (kCluster == 1) {
        load(to, arguments.left_map, from, 0, index, pipeline.full());
      } else {
        tma_load_multicast<kCluster>(to, arguments.left_map, from.line + line, from.index + index,
                                     pipeline.full());
      }
    }
  }

  static void load_b(const Arguments& arguments, const Mainloop& pipeline, int piece, Coord from) {
    const auto smem = Memory::b(pipeline.stage).smem;
    const Coord place = Memory::place_of(piece);
#pragma unroll
    for (int line = 0; line < Memory::kPieceLines; line += kMostLinesInBox) {
#pragma unroll
      for (int index = 0; index < Memory::kPieceLength; index += smem.kChunk) {
        load(smem.unswizzled(place.line + line, place.index + index), arguments.right_map, from,
             line, index, pipeline.full());
      }
    }
  }

  static void produce(const Arguments& arguments, Job job, Mainloop pipeline) {
    constexpr int kPieceBytes = Memory::SmemB::kBytes / Job::kPieces;
    for (u32 round = 0; scheduled_job(round) < arguments.jobs; ++round) {
      const Job next(arguments.product,
                     smallest<u32>(scheduled_job(round + 1), arguments.jobs - 1));
#pragma unroll 1
      for (int step = 0; step < job.steps(); ++step, pipeline.advance()) {
        job.move_to(arguments.product, step);
        Coord pieces[Job::kPieces];
#pragma unroll
        for (int piece = 0; piece < Job::kPieces; ++piece) pieces[piece] = job.b_coord(piece);
        pipeline.producer_acquire();
        if (!elect_one()) continue;
        pipeline.full().arrive_expect_tx(Memory::SmemA::kBytes + job.pieces() * kPieceBytes);
        load_a(arguments, pipeline, job.a_coord());
#pragma unroll
        for (int piece = 0; piece < Job::kPieces; ++piece) {
          if (piece < job.pieces()) load_b(arguments, pipeline, piece, pieces[piece]);
        }
      }
      job = next;
    }
  }

  static void consume(const Arguments& arguments, Job job, Mainloop pipeline, int warp) {
    const int warpgroup = warp / 4;
    const int row = warpgroup / kWarpgroupsAcross * kWgmmaM;
    const int column = warpgroup % kWarpgroupsAcross * Config::kWarpgroupN;
    const int own_row = row + warp % 4 * kMmaM;
    Deferred deferred{job, own_row, column};
    for (u32 round = 0; scheduled_job(round) < arguments.jobs; ++round) {
      const Job next(arguments.product,
                     smallest<u32>(scheduled_job(round + 1), arguments.jobs - 1));
      AccFragment<Config::kWarpgroupN> acc{};
      fence_operand(acc);
      Mbarrier in_use{};
#pragma unroll 1
      for (int step = 0; step < job.steps(); ++step, pipeline.advance()) {
        pipeline.consumer_wait();
        wgmma_fence();
        wgmma(acc, Memory::a(pipeline.stage), row, Memory::b(pipeline.stage), column);
        wgmma_commit_group();
        wgmma_wait_group<1>();
        if (step > 0) release_stage<kCluster>(in_use);
        in_use = pipeline.empty();
        if constexpr (kDefers) deferred.store(arguments, step, job.steps());
      }
      wgmma_wait_group<0>();
      fence_operand(acc);
      if (job.steps() > 0) release_stage<kCluster>(in_use);
      if constexpr (kDefers) {
        deferred.take(arguments, job, acc);
        if (scheduled_job(round + 1) >= arguments.jobs || next.steps() == 0 || !job.may_wait()) {
          job.store_parts(arguments.product, deferred.parts, own_row, column);
          deferred.exists = false;
        }
      } else if (own_row < Config::kTile) {
        job.store(arguments.product, acc, own_row, column);
      }
      job = next;
    }
  }

  static void run(const Arguments& arguments) {
    const int warp = warp_index();
    const Mainloop pipeline{dynamic_shared() + Config::kStages * Memory::kBytes};
    const Job job(arguments.product, scheduled_job(0));
    if (threadIdx.x == 0) {
      pipeline.initialise(kConsumerWarps * kCluster);
      fence_mbarrier_init();
    } else if (threadIdx.x == kThreads - 1 && arguments.left.rows * arguments.left.columns > 0 &&
               arguments.right.rows * arguments.right.columns > 0) {
      prefetch_tensor_map(arguments.left_map);
      prefetch_tensor_map(arguments.right_map);
    }
    kCluster == 1 ? __syncthreads() : cluster_sync();
    if (warp >= kConsumerWarps) {
      if constexpr (kDefers) setmaxnreg_dec<40>();
      if (warp == kConsumerWarps) produce(arguments, job, pipeline);
    } else {
      if constexpr (kDefers) setmaxnreg_inc<232>();
      consume(arguments, job, pipeline, warp);
    }
    // A block's barriers must outlive the others' arrivals.
    if constexpr (kCluster > 1) cluster_sync();
  }
};

}  // namespace structjit::kernels
