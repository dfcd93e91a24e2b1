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
/// It has a consumer warpgroup too, which skips the steps that it has no tile for. A tile of 32
/// would waste half of wgmma's 64 rows, so it is operand B, and the product is transposed.
template <class Config>
class SharedRows {
  using Data = typename Config::Data;
  using Mainloop = MbarrierPipeline<Config::kStages>;
  static constexpr int kTile = Config::kTile;
  static constexpr int kRuns = Config::kRuns;
  static constexpr int kColumns = Config::kColumns;
  static constexpr int kConsumerWarps = kRuns * 4;
  static constexpr bool kFlipped = kTile < kWgmmaM;
  using Sparse = SmemOperandOf<Data, kTile, kTile, !Config::kTransposed>;
  using Dense = SmemOperandOf<Data, kColumns, kTile, Config::kColumnMajor>;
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
    // Without the shuffle, the address would be read from a special register at each step.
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
      pipeline.producer_acquire();
      if (elect_one()) {
        const bool ends = following == kNoColumn;
        *shared_pointer<u8>(flags_in(pipeline) + own) = has_tile * kHasTile | ends * kEndsJob;
        const int bytes = Dense::Storage::kBytes / kRuns + has_tile * Sparse::Storage::kBytes;
        pipeline.full().arrive_expect_tx(column == kNoColumn ? 0 : bytes);
        if (column != kNoColumn) load_dense(arguments, pipeline, own, place.slab, column * kTile);
        if (has_tile) load_sparse(arguments, pipeline, own, slot);
      }
      pipeline.advance();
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

  static void load_sparse(const Arguments& arguments, const Mainloop& pipeline, int run, int slot) {
    const auto smem = sparse_in(pipeline, run).smem;
    const int line = blockIdx.x % kCluster * (smem.kLines / kCluster);
    const int from = slot * kTile + line;
    if constexpr (kCluster == 1) {
      tma_load(smem.address, arguments.left_map, from, 0, pipeline.full());
    } else {
      tma_load_multicast<kCluster>(smem.unswizzled(line, 0), arguments.left_map, from, 0,
                                   pipeline.full());
    }
  }

  static void consume(const Arguments& arguments, u32 job, Mainloop& pipeline, int warp) {
    constexpr int kFragments = kFlipped ? kColumns / kWgmmaM : 1;
    const Runs& runs = arguments.product.spmm.runs;
    const SlabbedSpmm::Place place = place_of(arguments, job);
    const int run = warp / 4;
    const int index = place.index * kRuns + run;
    const int block_row = run_at(runs, index).row;

    AccFragment<kFlipped ? kTile : kColumns> acc[kFragments] = {};
    for (u32 flags = 0; (flags & kEndsJob) == 0; pipeline.advance()) {
      pipeline.consumer_wait();
      flags = shuffle_from(*shared_pointer<u32>(flags_in(pipeline)), 0);
      if ((flags >> 8 * run & kHasTile) != 0)
        multiply(acc, sparse_in(pipeline, run), dense_in(pipeline));
      release_stage<kCluster>(pipeline.empty());
    }

    const int own = warp % 4 * kMmaM;
    if (index >= runs.count) return;
#pragma unroll
    for (int part = 0; part < kFragments; ++part) {
      SpmmStore<Config, kFlipped>::write(
          arguments.product, acc[part], index, block_row, kFlipped ? 0 : own,
          place.slab * kColumns + (kFlipped ? part * kWgmmaM + own : 0));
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
