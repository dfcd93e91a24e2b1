#pragma once

#include "block_sparse/cuda/store.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/gemm/job.hpp"
#include "kit/gemm/warpgroup_mma.hpp"
#include "kit/pipeline.hpp"
#include "kit/ptx/tma.hpp"

namespace structjit::kernels {

/// SpMM by wgmma, where a job is kRuns adjacent runs by one slab of the dense columns. The producer
/// warp merges the runs' links, so a tile of `b` that several of them need leaves the L2 cache
/// once. The blocks of a cluster take adjacent slabs, and each multicasts a share of the sparse
/// tiles.
///
/// Each run has its own accumulators, and skips the steps that it has no tile for. A tile of 32
/// would waste half of wgmma's 64 rows, so it is operand B, and the product is transposed.
template <class Config>
class SharedRows {
  using Data = typename Config::Data;
  using Mainloop = MbarrierPipeline<Config::kStages>;
  static constexpr int kTile = Config::kTile;
  static constexpr int kTileK = Config::kTileK;
  static constexpr int kRuns = Config::kRuns;
  static constexpr int kColumns = Config::kColumns;
  static constexpr int kOwnRuns = kRuns / Config::kWarpgroups;
  static constexpr int kConsumerWarps = Config::kWarpgroups * 4;
  static constexpr bool kFlipped = kTile < kWgmmaM;
  using Sparse = SmemOperandOf<Data, kTile, kTileK, !Config::kTransposed>;
  using Dense = SmemOperandOf<Data, kColumns, kTileK, Config::kColumnMajor>;
  static constexpr int kStageBytes = Dense::Storage::kBytes + kRuns * Sparse::Storage::kBytes;

  /// A step has a bit for each run that takes part, and this one if it ends its job.
  static constexpr u32 kLast = 1U << 31;
  static constexpr u32 kNoColumn = ~0U;

 public:
  using Arguments = TiledArguments<ArgumentsOf<Config, SlabbedSpmm>>;
  static constexpr int kThreads = (kConsumerWarps + 1) * kWarpThreads;
  static constexpr int kOccupancy = 1;
  static constexpr int kCluster = Config::kCluster;

  static void run(const Arguments& arguments) {
    const int warp = warp_index();
    Mainloop pipeline{dynamic_shared() + Config::kStages * kStageBytes};
    if (threadIdx.x == 0) {
      pipeline.initialise(kConsumerWarps * kCluster);
      fence_mbarrier_init();
    }
    kCluster == 1 ? __syncthreads() : cluster_sync();
    if (warp == kConsumerWarps) {
      for (u32 round = 0; dealt_job(round) < arguments.jobs; ++round)
        produce(arguments, dealt_job(round), pipeline);
    } else {
      for (u32 round = 0; dealt_job(round) < arguments.jobs; ++round)
        consume(arguments, dealt_job(round), pipeline, warp);
    }
    // A block's barriers must outlive the others' arrivals.
    if constexpr (kCluster > 1) cluster_sync();
  }

 private:
  /// Each lane has the next of every 32nd link of a run.
  struct Cursor {
    int next;
    int end;
    Link link;

    void fetch(const Link* links) {
      link = next < end ? links[next] : Link{static_cast<int>(kNoColumn), 0};
      next += kWarpThreads;
    }
  };

  static Dense dense_in(u32 stage) { return {{dynamic_shared() + stage * kStageBytes}}; }
  static Sparse sparse_in(u32 stage, int run) {
    return {
        {dense_in(stage).smem.address + Dense::Storage::kBytes + run * Sparse::Storage::kBytes}};
  }
  static volatile u32& step_in(const Mainloop& pipeline) {
    return *shared_pointer<u32>(pipeline.barriers + Mainloop::kBytes + 4 * pipeline.stage);
  }

  static SlabbedSpmm::Place place_of(const Arguments& arguments, u32 job) {
    return arguments.product.place_of(job, (arguments.product.spmm.runs.count + kRuns - 1) / kRuns);
  }

  static Run run_at(const Runs& runs, int index) {
    return index < runs.count ? runs[index] : Run{};
  }

  static u32 first_column(const Cursor (&cursors)[kRuns]) {
    u32 column = kNoColumn;
#pragma unroll
    for (const Cursor& cursor : cursors) column = smallest<u32>(column, cursor.link.column);
    return warp_min(column);
  }

  static void produce(const Arguments& arguments, u32 job, Mainloop& pipeline) {
    const SpmmArguments& spmm = arguments.product.spmm;
    const SlabbedSpmm::Place place = place_of(arguments, job);
    Cursor cursors[kRuns];
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const Run run = run_at(spmm.runs, place.index * kRuns + i);
      cursors[i] = {run.first + static_cast<int>(lane_index()), run.first + run.count};
    }
#pragma unroll
    for (Cursor& cursor : cursors) cursor.fetch(spmm.links);

    u32 following = first_column(cursors);
    do {
      const u32 column = following;
      u32 runs = 0;
      u32 slots[kRuns];
#pragma unroll
      for (int i = 0; i < kRuns; ++i) {
        const bool meets = cursors[i].link.column == column && column != kNoColumn;
        runs |= u32{meets} << i;
        slots[i] = warp_or(meets ? cursors[i].link.slot : 0);
        if (meets) cursors[i].fetch(spmm.links);
      }
      runs = warp_or(runs);
      following = first_column(cursors);
#pragma unroll
      for (int k = 0; k < kTile; k += kTileK, pipeline.advance()) {
        pipeline.producer_acquire();
        if (!elect_one()) continue;
        step_in(pipeline) = runs | (following == kNoColumn && k + kTileK == kTile ? kLast : 0);
        pipeline.full().arrive_expect_tx(
            runs == 0 ? 0 : Dense::Storage::kBytes + __popc(runs) * Sparse::Storage::kBytes);
        if (runs != 0) load_dense(arguments, pipeline, place.slab, column * kTile + k);
#pragma unroll
        for (int i = 0; i < kRuns; ++i) {
          if ((runs >> i & 1) != 0) load_sparse(arguments, pipeline, i, slots[i], k);
        }
      }
    } while (following != kNoColumn);
  }

  static void load_dense(const Arguments& arguments, const Mainloop& pipeline, int slab, int k) {
    const auto smem = dense_in(pipeline.stage).smem;
    const Coord from = coord_of<Dense>(slab * kColumns, k);
#pragma unroll
    for (int index = 0; index < smem.kLength; index += smem.kChunk) {
      tma_load(smem.unswizzled(0, index), arguments.right_map, from.line, from.index + index,
               pipeline.full());
    }
  }

  static void load_sparse(const Arguments& arguments, const Mainloop& pipeline, int run, int slot,
                          int k) {
    const auto smem = sparse_in(pipeline.stage, run).smem;
    const Coord within = coord_of<Sparse>(0, k);
    const int line = blockIdx.x % kCluster * (smem.kLines / kCluster);
    const int from = slot * kTile + within.line + line;
    if constexpr (kCluster == 1) {
      tma_load(smem.address, arguments.left_map, from, within.index, pipeline.full());
    } else {
      tma_load_multicast<kCluster>(smem.unswizzled(line, 0), arguments.left_map, from, within.index,
                                   pipeline.full());
    }
  }

  static void consume(const Arguments& arguments, u32 job, Mainloop& pipeline, int warp) {
    constexpr int kFragments = kFlipped ? kColumns / kWgmmaM : 1;
    const Runs& runs = arguments.product.spmm.runs;
    const SlabbedSpmm::Place place = place_of(arguments, job);
    const int first_run = warp / 4 * kOwnRuns;
    const int first_index = place.index * kRuns + first_run;
    int block_rows[kOwnRuns];
#pragma unroll
    for (int i = 0; i < kOwnRuns; ++i) block_rows[i] = run_at(runs, first_index + i).row;

    AccFragment<kFlipped ? kTile : kColumns> acc[kOwnRuns][kFragments] = {};
    for (u32 step = 0; (step & kLast) == 0; pipeline.advance()) {
      pipeline.consumer_wait();
      step = shuffle_from<u32>(u32{step_in(pipeline)}, 0);
#pragma unroll
      for (int i = 0; i < kOwnRuns; ++i) {
        if ((step >> (first_run + i) & 1) != 0)
          multiply(acc[i], sparse_in(pipeline.stage, first_run + i), dense_in(pipeline.stage));
      }
      release_stage<kCluster>(pipeline.empty());
    }

    const int own = warp % 4 * kMmaM;
#pragma unroll
    for (int i = 0; i < kOwnRuns; ++i) {
      if (first_index + i >= runs.count) break;
#pragma unroll
      for (int part = 0; part < kFragments; ++part) {
        SpmmStore<Config, kFlipped>::write(
            arguments.product, acc[i][part], first_index + i, block_rows[i], kFlipped ? 0 : own,
            place.slab * kColumns + (kFlipped ? part * kWgmmaM + own : 0));
      }
    }
  }

  template <class Fragment, int kFragments>
  static void multiply(Fragment (&acc)[kFragments], const Sparse& sparse, const Dense& dense) {
#pragma unroll
    for (Fragment& fragment : acc) fence_operand(fragment);
    wgmma_fence();
    if constexpr (kFlipped) {
#pragma unroll
      for (int i = 0; i < kFragments; ++i) wgmma(acc[i], dense, i * kWgmmaM, sparse, 0);
    } else {
      wgmma(acc[0], sparse, 0, dense, 0);
    }
    wgmma_commit_group();
    wgmma_wait_group<0>();
#pragma unroll
    for (Fragment& fragment : acc) fence_operand(fragment);
  }
};

}  // namespace structjit::kernels
