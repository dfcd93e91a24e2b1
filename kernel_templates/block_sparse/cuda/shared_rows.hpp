#pragma once

#include "block_sparse/cuda/store.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/gemm/job.hpp"
#include "kit/gemm/warpgroup_mma.hpp"
#include "kit/pipeline.hpp"
#include "kit/ptx/tma.hpp"

namespace structjit::kernels {

/// SpMM by wgmma, where a job is kRuns adjacent runs by one slab of the dense columns. It steps
/// through the block columns that any of them has, so a tile of `b` that several need leaves the L2
/// cache once. The blocks of a cluster take adjacent slabs, and each multicasts a share of the
/// sparse tiles.
///
/// Each run has a producer warp, which also loads a share of `b`: one warp could not keep up.
/// It has its own accumulators too, and skips the steps that it has no tile for. A tile of 32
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

  static constexpr u32 kNoColumn = ~0U;
  /// The byte that a run's producer leaves for its consumers at each step.
  static constexpr u32 kHasTile = 1;
  static constexpr u32 kEndsJob = 2;

 public:
  using Arguments = TiledArguments<ArgumentsOf<Config, SlabbedSpmm>>;
  static constexpr int kThreads = (kConsumerWarps + kRuns) * kWarpThreads;
  static constexpr int kOccupancy = 1;
  static constexpr int kCluster = Config::kCluster;

  static void run(const Arguments& arguments) {
    const int warp = warp_index();
    // The shuffle keeps the address in a register. It would be read from a special one at each
    // step.
    Mainloop pipeline{shuffle_from(dynamic_shared(), 0) + Config::kStages * kStageBytes};
    if (threadIdx.x == 0) {
      pipeline.initialise(kConsumerWarps * kCluster, kRuns);
      fence_mbarrier_init();
    }
    kCluster == 1 ? __syncthreads() : cluster_sync();
    if (warp >= kConsumerWarps) {
      for (u32 round = 0; dealt_job(round) < arguments.jobs; ++round)
        produce(arguments, dealt_job(round), pipeline, warp - kConsumerWarps);
    } else {
      for (u32 round = 0; dealt_job(round) < arguments.jobs; ++round)
        consume(arguments, dealt_job(round), pipeline, warp);
    }
    // A block's barriers must outlive the others' arrivals.
    if constexpr (kCluster > 1) cluster_sync();
  }

 private:
  /// A run's next links, one in each lane.
  struct Window {
    int next;
    int end;
    u32 column;
    int slot;

    void fill(const Link* links) {
      const int own = next + lane_index();
      const Link link = own < end ? links[own] : Link{static_cast<int>(kNoColumn), 0};
      column = link.column;
      slot = link.slot;
      next += kWarpThreads;
    }
  };

  static Dense dense_in(const Mainloop& pipeline) {
    return {{pipeline.barriers - (Config::kStages - pipeline.stage) * kStageBytes}};
  }
  static Sparse sparse_in(const Mainloop& pipeline, int run) {
    return {
        {dense_in(pipeline).smem.address + Dense::Storage::kBytes + run * Sparse::Storage::kBytes}};
  }
  static u32 flags_in(const Mainloop& pipeline) {
    return pipeline.barriers + Mainloop::kBytes + 4 * pipeline.stage;
  }

  static SlabbedSpmm::Place place_of(const Arguments& arguments, u32 job) {
    return arguments.product.place_of(job, (arguments.product.spmm.runs.count + kRuns - 1) / kRuns);
  }

  static Run run_at(const Runs& runs, int index) {
    return index < runs.count ? runs[index] : Run{};
  }

  static u32 first_column(const Window (&windows)[kRuns]) {
    u32 column = kNoColumn;
#pragma unroll
    for (const Window& window : windows) column = smallest(column, window.column);
    return warp_min(column);
  }

  /// Drops the links of this column.
  static void pass(Window (&windows)[kRuns], u32 column, const Link* links) {
    u32 emptied = 0;
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const bool meets = windows[i].column == column;
      emptied |= u32{meets && windows[i].next < windows[i].end} << i;
      if (meets) windows[i].column = kNoColumn;
    }
    emptied = shuffle_from(emptied, kWarpThreads - 1);
    if (emptied == 0) return;
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      if ((emptied >> i & 1) != 0) windows[i].fill(links);
    }
  }

  static void produce(const Arguments& arguments, u32 job, Mainloop& pipeline, int own) {
    const SpmmArguments& spmm = arguments.product.spmm;
    const SlabbedSpmm::Place place = place_of(arguments, job);
    Window windows[kRuns];  // Its own run's is the first.
#pragma unroll
    for (int i = 0; i < kRuns; ++i) {
      const Run run = run_at(spmm.runs, place.index * kRuns + (own ^ i));
      windows[i] = {run.first, run.first + run.count};
    }
#pragma unroll
    for (Window& window : windows) window.fill(spmm.links);

    // A job with no tiles takes one turn, to tell its consumers.
    u32 following = first_column(windows);
    do {
      const u32 column = following;
      const u32 slot = warp_min(windows[0].column == column ? windows[0].slot : kNoColumn);
      const bool has_tile = slot != kNoColumn && column != kNoColumn;
      pass(windows, column, spmm.links);
      following = first_column(windows);
#pragma unroll
      for (int k = 0; k < kTile; k += kTileK, pipeline.advance()) {
        pipeline.producer_acquire();
        if (!elect_one()) continue;
        const bool ends = following == kNoColumn && k + kTileK == kTile;
        *shared_pointer<u8>(flags_in(pipeline) + own) = has_tile * kHasTile | ends * kEndsJob;
        pipeline.full().arrive_expect_tx(column == kNoColumn
                                             ? 0
                                             : Dense::Storage::kBytes / kRuns +
                                                   has_tile * Sparse::Storage::kBytes);
        if (column != kNoColumn)
          load_dense(arguments, pipeline, own, place.slab, column * kTile + k);
        if (has_tile) load_sparse(arguments, pipeline, own, slot, k);
      }
    } while (following != kNoColumn);
  }

  static void load_dense(const Arguments& arguments, const Mainloop& pipeline, int share, int slab,
                         int k) {
    constexpr int kShare = kColumns / kRuns;
    const auto smem = dense_in(pipeline).smem;
#pragma unroll
    for (int first = 0; first < kShare; first += Dense::kKMajor ? kShare : smem.kChunk) {
      const Coord to = coord_of<Dense>(share * kShare + first, 0);
      const Coord from = coord_of<Dense>(slab * kColumns + share * kShare + first, k);
      tma_load(smem.unswizzled(to.line, to.index), arguments.right_map, from.line, from.index,
               pipeline.full());
    }
  }

  static void load_sparse(const Arguments& arguments, const Mainloop& pipeline, int run, int slot,
                          int k) {
    const auto smem = sparse_in(pipeline, run).smem;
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
    for (u32 flags = 0; (flags & kEndsJob) == 0; pipeline.advance()) {
      pipeline.consumer_wait();
      flags = shuffle_from(*shared_pointer<u32>(flags_in(pipeline)), 0);
#pragma unroll
      for (int i = 0; i < kOwnRuns; ++i) {
        if ((flags >> 8 * (first_run + i) & kHasTile) != 0)
          multiply(acc[i], sparse_in(pipeline, first_run + i), dense_in(pipeline));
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
