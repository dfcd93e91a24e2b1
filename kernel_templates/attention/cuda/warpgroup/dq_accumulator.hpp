#pragma once

#include "attention/cuda/warpgroup/arguments.hpp"
#include "attention/cuda/warpgroup/pipeline.hpp"
#include "attention/tile.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/cuda/pack.hpp"
#include "kit/ptx/tma.hpp"

namespace structjit::kernels {

/// dQ += dS K, for one step of the dK/dV kernel. Each warpgroup makes 64 rows of it and leaves them
/// in shared memory. As in FlashAttention-3, a spare warp, its dQ writer, adds them to `dq_accum`.
template <class Config>
class DqAccumulator {
  using Pipe = Pipeline<Config>;
  /// The warpgroups divide the queries of a step between them, or else the columns.
  static constexpr int kAcross = largest(Pipe::kRows / Pipe::kStep, 1);
  static constexpr int kColumns = Pipe::kKeyDim / kAcross;
  static constexpr int kRowBytes = kDqAccumColumns * sizeof(float);
  static constexpr int kBlockBytes = kWgmmaM * kRowBytes;
  static constexpr int kBlocks = kColumns / kDqAccumColumns;
  static_assert(!Config::kAccumulatesDq || (Config::kKvResident && Pipe::kStep <= Pipe::kRows));

 public:
  using DqFragment = AccFragment<kColumns>;
  using Label = typename Pipe::DqLabel;

  explicit DqAccumulator(int warpgroup) : warpgroup_(warpgroup) {}

  /// A warp hands its dS, from `row` of the tile on, to all the warpgroups.
  void store_ds(const OperandFragment (&gradients)[Pipe::kStep / 16], int row) const {
    store_a_fragments(Pipe::ds_tile(parity_), row, gradients);
    fence_proxy_async();
  }

  /// dS is double-buffered. A warpgroup is back at the first buffer only after the next step's
  /// barrier, which the others reach after they have read it.
  void start(DqFragment& dq, typename Pipe::ResidentKeys k_tile) {
    NamedBarrier<Config::kWarpgroups * kWarpgroupThreads>{Pipe::kDsReady}.arrive_and_wait();
    wgmma_fence();
    wgmma(dq, SmemOperand<typename Pipe::DsTile, false>{Pipe::ds_tile(parity_)}, first_row(),
          SmemOperand<typename Pipe::ResidentKeys, false>{k_tile}, first_column(), false);
    wgmma_commit_group();
    parity_ ^= 1;
  }

  void post(DqFragment& dq, const Label& label) const {
    fence_operand(dq);
    collected().arrive_and_wait();
    float2* own = shared_pointer<float2>(dq_buffer()) +
                  threadIdx.x % kWarpgroupThreads / kWarpThreads * 2 * kWarpThreads + lane_index();
#pragma unroll
    for (int n = 0; n < 2 * kBlocks; ++n)
      own[n / 2 * kBlockBytes / sizeof(float2) + n % 2 * kWarpThreads] = {dq.at[2 * n],
                                                                          dq.at[2 * n + 1]};
    send(label);
  }

  void stop_writer() const {
    collected().arrive_and_wait();
    send({.query_head = -1});
  }

  void run_writer(const HeadTensor& sums) const {
    for (;;) {
      collected().arrive();
      posted().arrive_and_wait();
      const Label label = Pipe::dq_label(warpgroup_);
      if (label.query_head < 0) return;
      const Tile& tile = Pipe::tile_info(label.tile).tile;
      const int first = label.first + first_row();
      const Interval rows = tile.band.seen_by_any(tile.tokens).within({first, first + kWgmmaM});
      float* to = tile.queries.row<float>(sums, label.query_head, rows.begin) +
                  first_column() / kDqAccumColumns * sums.stride;
      if (!rows.is_empty() && elect_one()) {
#pragma unroll
        for (int block = 0; block < kBlocks; ++block) {
          bulk_reduce_add(to + block * sums.stride,
                          dq_buffer() + block * kBlockBytes + (rows.begin - first) * kRowBytes,
                          (rows.end - rows.begin) * kRowBytes);
        }
        bulk_commit_and_wait_read();
      }
      __syncwarp();
    }
  }

 private:
  using Handover = NamedBarrier<kWarpgroupThreads + kWarpThreads>;

  int first_row() const { return warpgroup_ / kAcross * kWgmmaM; }
  int first_column() const { return warpgroup_ % kAcross * kColumns; }
  u32 dq_buffer() const { return Pipe::dq_buffers() + warpgroup_ * kBlocks * kBlockBytes; }
  Handover posted() const { return {Pipe::kPosted + warpgroup_}; }
  Handover collected() const { return {Pipe::kCollected + warpgroup_}; }

  void send(const Label& label) const {
    if (threadIdx.x % kWarpgroupThreads == 0) Pipe::dq_label(warpgroup_) = label;
    fence_proxy_async();
    posted().arrive();
  }

  int warpgroup_;
  u32 parity_ = 0;
};

/// The backward postprocess: it scales `dq_accum` and rounds it to dQ. A thread takes 8 columns of
/// one query.
template <class Config>
struct ConvertDq {
  using Arguments = WarpgroupArgumentsOf<Config>;
  using Data = typename Config::Data;
  static constexpr int kThreadsInRow = Config::kHeadDim / kDqAccumColumns;
  static constexpr int kThreads = kDqAccumRows * kThreadsInRow;

  static void run(const Arguments& arguments) {
    const AttentionArguments& call = arguments.attention;
    for_each_place<Config>(call.order, call.queries, blockIdx.x,
                           [&](const TilePlace& place) { run_tile(arguments, place); });
  }

 private:
  static void run_tile(const Arguments& arguments, const TilePlace& place) {
    const AttentionArguments& call = arguments.attention;
    const SequenceTokens queries(call.queries, place.batch);
    const int token = place.tile * kDqAccumRows + threadIdx.x / kThreadsInRow;
    const int column = threadIdx.x % kThreadsInRow * kDqAccumColumns;
    if (token >= queries.length) return;
    Pack<float, kDqAccumColumns> sums;
    sums.load(queries.row<const float>(arguments.dq_accum, place.first_head, token) +
              column / kDqAccumColumns * arguments.dq_accum.stride);
    Pack<Data, kDqAccumColumns> rounded;
#pragma unroll
    for (int i = 0; i < kDqAccumColumns; ++i)
      rounded.set(i, narrow<Data>(sums.get(i) * call.scale));
    rounded.store(queries.row<Data>(call.grad_q, place.first_head, token) + column);
  }
};

}  // namespace structjit::kernels
