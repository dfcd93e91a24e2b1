#pragma once

#include "attention/cuda/results.hpp"
#include "attention/cuda/warp_tile.hpp"
#include "kit/cuda/entry.hpp"

namespace structjit::kernels {

/// A block takes one tile of queries through its keys, or through one split of them.
///
/// Shared memory holds the slices' shares, the queries, and `kStages` panels each of keys and of
/// values. Those arrive in turn, and as each is taken up, the one that was just finished starts to
/// fill again.
template <class Config>
class AttentionForward {
  using Own = WarpTile<Config>;
  using Data = typename Config::Data;
  using RowPanel = typename Own::RowPanel;
  using StepPanel = typename Own::StepPanel;
  static constexpr int kStages = Config::kStages;
  static constexpr int kFragments = Config::kFragments;

 public:
  using Arguments = AttentionArguments;
  static constexpr int kThreads = Own::kThreads;

  static void run(const Arguments& arguments) {
    for_each_place<Config>(arguments.order, arguments.queries, blockIdx.x,
                           [&](const TilePlace& place) {
                             run_tile(arguments, place);
                             if constexpr (Config::kVarlen)
                               __syncthreads();  // Another tile may follow.
                           });
  }

 private:
  static void run_tile(const Arguments& arguments, const TilePlace& place) {
    const Tile tile = Tile::of_queries(arguments, place);
    if (tile.tokens.is_empty()) return;
    const RowPanel queries{dynamic_shared() + Own::kSharesBytes};
    Own::start_rows(queries, tile, tile.queries, arguments.q);

    typename Own::Steps steps(tile, arguments.by_query, tile.first_head);
    if (arguments.order.splits > 1) steps.keep_part(place.split, arguments.order.splits);
    StepQueue<typename Own::Steps, kStages> queue(steps);
    const int head = tile.first_head / arguments.group;
    const auto start = [&](bool values, int ahead) {
      const HeadTensor& tensor = values ? arguments.v : arguments.k;
      if (queue.has(ahead)) {
        Own::start_tokens(panel_of(values, queue.number() + ahead), queue[ahead], steps.readable(),
                          tile.keys.row<const Data>(tensor, head, 0), tensor.token_stride);
      }
      cp_async_commit();
    };
#pragma unroll
    for (int smem = 0; smem < 2 * kStages - 1; ++smem) start(smem % 2 == 1, smem / 2);

    StripScores<Config> scoring[kFragments];
    OnlineSoftmax<Data> softmax[kFragments];
    typename Own::Sums sums;
    Own::clear(sums);
#pragma unroll
    for (int strip = 0; strip < kFragments; ++strip)
      scoring[strip] = {arguments, tile, Own::first_row(strip)};
    const float factor = StripScores<Config>::factor(arguments);

#pragma unroll 1
    for (; queue.has(0); queue.advance()) {
      wait_for_panel();
      start(true, kStages - 1);
      typename Own::Scores scores;
      Own::multiply(scores, queries, panel_of(false, queue.number()));
      Own::post_share(scores, dynamic_shared());

      wait_for_panel();
      start(false, kStages);
      Own::add_shares(scores, dynamic_shared());
#pragma unroll
      for (int strip = 0; strip < kFragments; ++strip)
        scoring[strip].to_logits(scores[strip], queue[0]);
      if (steps.is_masked(queue[0])) {
#pragma unroll
        for (int strip = 0; strip < kFragments; ++strip)
          scoring[strip].hide(scores[strip], queue[0], -infinity());
      }
#pragma unroll
      for (int strip = 0; strip < kFragments; ++strip) {
        scale_rows(sums[strip], softmax[strip].update(scores[strip], factor));
      }
      Own::accumulate(sums, scores, panel_of(true, queue.number()));
    }

    cp_async_wait<0>();  // With no step, the queries are still on their way.
#pragma unroll
    for (int strip = 0; strip < kFragments; ++strip) {
      store_output<Config>(arguments, tile, place.split, Own::place_of(strip), sums[strip],
                           softmax[strip].finish(StripScores<Config>::scale(arguments)));
    }
  }

  static StepPanel panel_of(bool values, u32 step) {
    return {dynamic_shared() + Own::kSharesBytes + RowPanel::kBytes +
            (step % kStages * 2 + values) * StepPanel::kBytes};
  }

  /// After this the next panel has arrived, and every warp has finished with the one before it.
  static void wait_for_panel() {
    cp_async_wait<2 * kStages - 2>();
    __syncthreads();
  }
};

}  // namespace structjit::kernels
