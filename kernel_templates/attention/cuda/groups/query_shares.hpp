#pragma once

#include "attention/cuda/groups/pipeline.hpp"
#include "kit/ptx/tma.hpp"

namespace structjit::kernels {

/// What a tile of keys adds to the gradient of the queries in one step. Each group makes 64 rows of
/// it and leaves them in shared memory, and a spare warp, its courier, adds them to `grad_q_sums`.
template <class Config>
class QueryShares {
  using Pipe = Pipeline<Config>;
  /// The groups divide the queries of a step between them, or else the columns.
  static constexpr int kAcross = largest(Pipe::kRows / Pipe::kStep, 1);
  static constexpr int kColumns = Pipe::kDim / kAcross;
  static constexpr int kRowBytes = kSummedColumns * sizeof(float);
  static constexpr int kBlockBytes = kWgmmaM * kRowBytes;
  static constexpr int kBlocks = kColumns / kSummedColumns;
  static_assert(!Config::kSumsQueries || (Config::kOwnsKeys && Pipe::kStep <= Pipe::kRows));

 public:
  using Share = AccFragment<kColumns>;
  using Label = typename Pipe::ShareLabel;

  explicit QueryShares(int group) : group_(group) {}

  /// A warp hands the gradients of its scores, from `row` of the tile on, to all the groups.
  void exchange(const OperandFragment (&gradients)[Pipe::kStep / 16], int row) const {
    store_a_fragments(Pipe::exchange(parity_), row, gradients);
    fence_proxy_async();
  }

  /// The two exchanges are used in turn. A group is back at the first only after the next step's
  /// barrier, which the others reach after they have read it.
  void start(Share& share, typename Pipe::Owned keys) {
    NamedBarrier<Config::kWarpgroups * kWarpgroupThreads>{Pipe::kExchanged}.arrive_and_wait();
    wgmma_fence();
    wgmma(share, SmemOperand<typename Pipe::Exchange, false>{Pipe::exchange(parity_)}, first_row(),
          SmemOperand<typename Pipe::Owned, false>{keys}, first_column(), false);
    wgmma_commit_group();
    parity_ ^= 1;
  }

  void post(Share& share, const Label& label) const {
    fence_operand(share);
    collected().arrive_and_wait();
    float4* own = shared_pointer<float4>(outbox()) +
                  threadIdx.x % kWarpgroupThreads / kWarpThreads * 2 * kWarpThreads + lane_index();
#pragma unroll
    for (int n = 0; n < 2 * kBlocks; ++n) {
      const float* sums = share.at + n / 2 * 8 + n % 2 * 2;
      own[n / 2 * kBlockBytes / sizeof(float4) + n % 2 * kWarpThreads] = {sums[0], sums[1], sums[4],
                                                                          sums[5]};
    }
    send(label);
  }

  void dismiss_courier() const {
    collected().arrive_and_wait();
    send({.query_head = -1});
  }

  void run_courier(const HeadTensor& sums) const {
    for (;;) {
      collected().arrive();
      posted().arrive_and_wait();
      const Label label = Pipe::share_label(group_);
      if (label.query_head < 0) return;
      const Tile& tile = Pipe::tile_note(label.tile).tile;
      const int first = label.first + first_row();
      const Interval rows = tile.band.seen_by_any(tile.tokens).within({first, first + kWgmmaM});
      float* to = tile.queries.row<float>(sums, label.query_head, rows.begin) +
                  first_column() / kSummedColumns * sums.stride;
      if (!rows.is_empty() && elect_one()) {
#pragma unroll
        for (int block = 0; block < kBlocks; ++block) {
          bulk_reduce_add(to + block * sums.stride,
                          outbox() + block * kBlockBytes + (rows.begin - first) * kRowBytes,
                          (rows.end - rows.begin) * kRowBytes);
        }
        bulk_commit_and_wait_read();
      }
      __syncwarp();
    }
  }

 private:
  using Handover = NamedBarrier<kWarpgroupThreads + kWarpThreads>;

  int first_row() const { return group_ / kAcross * kWgmmaM; }
  int first_column() const { return group_ % kAcross * kColumns; }
  u32 outbox() const { return Pipe::outboxes() + group_ * kBlocks * kBlockBytes; }
  Handover posted() const { return {Pipe::kPosted + group_}; }
  Handover collected() const { return {Pipe::kCollected + group_}; }

  void send(const Label& label) const {
    if (threadIdx.x % kWarpgroupThreads == 0) Pipe::share_label(group_) = label;
    fence_proxy_async();
    posted().arrive();
  }

  int group_;
  u32 parity_ = 0;
};

}  // namespace structjit::kernels
