#pragma once

#include "attention/cuda/epilogue.hpp"
#include "attention/cuda/warp_tile.hpp"
#include "kit/cuda/entry.hpp"

namespace structjit::kernels {

/// FlashAttention-2's forward pass. A block takes one Q tile through its keys, or through one split
/// of them.
///
/// Shared memory holds the slices' partial scores, the Q tile, and `kStages` each of K tiles and V
/// tiles. K and V arrive in turn, and as each is taken up, the stage that was just finished is
/// loaded again.
template <class Config>
class AttentionForward {
  using Warp = WarpTile<Config>;
  using Data = typename Config::Data;
  using ResidentTile = typename Warp::ResidentTile;
  using StreamedTile = typename Warp::StreamedTile;
  static constexpr int kStages = Config::kStages;
  static constexpr int kFragments = Config::kFragments;

 public:
  using Arguments = ArgumentsOf<Config>;
  static constexpr int kThreads = Warp::kThreads;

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
    const ResidentTile q_tile{dynamic_shared() + Warp::kSharesBytes};
    Warp::load_resident(q_tile, tile, tile.queries, arguments.q);

    typename Warp::Steps steps(tile, arguments.by_query, tile.first_head);
    if (arguments.order.splits > 1) steps.keep_part(place.split, arguments.order.splits);
    StepQueue<typename Warp::Steps, kStages> queue(steps);
    const int head = tile.first_head / arguments.group;
    const auto start = [&](bool values, int ahead) {
      const HeadTensor& tensor = values ? arguments.v : arguments.k;
      if (queue.has(ahead)) {
        Warp::load_streamed(kv_tile(values, queue.number() + ahead), queue[ahead], steps.readable(),
                            tile.keys.row<const Data>(tensor, head, 0), tensor.token_stride);
      }
      cp_async_commit();
    };
#pragma unroll
    for (int i = 0; i < 2 * kStages - 1; ++i) start(i % 2 == 1, i / 2);

    FragmentScores<Config> scoring[kFragments];
    OnlineSoftmax<Data> softmax[kFragments];
    typename Warp::Sums acc_o;
    Warp::clear(acc_o);
#pragma unroll
    for (int m = 0; m < kFragments; ++m) scoring[m] = {arguments, tile, Warp::first_row(m)};
    const float factor = FragmentScores<Config>::factor(arguments);

#pragma unroll 1
    for (; queue.has(0); queue.advance()) {
      wait_for_tile();
      start(true, kStages - 1);
      typename Warp::Scores scores;
      Warp::multiply(scores, q_tile, kv_tile(false, queue.number()));
      Warp::post_share(scores, dynamic_shared());

      wait_for_tile();
      start(false, kStages);
      Warp::add_shares(scores, dynamic_shared());
#pragma unroll
      for (int m = 0; m < kFragments; ++m) scoring[m].template to_logits<true>(scores[m], queue[0]);
      if constexpr (Config::kHasMaskMod) {
        const auto slots = StepSlots<Warp::Steps::kPieces>::of(
            PartialLine<Config>(arguments, tile, tile.first_head), queue[0]);
        if (slots.is_partial()) {
#pragma unroll
          for (int m = 0; m < kFragments; ++m)
            scoring[m]
                .template find_shown<Config::kStep>(queue[0], slots)
                .apply(scores[m], -infinity());
        }
      }
      if (steps.is_masked(queue[0])) {
#pragma unroll
        for (int m = 0; m < kFragments; ++m)
          scoring[m].apply_mask(scores[m], queue[0], -infinity());
      }
#pragma unroll
      for (int m = 0; m < kFragments; ++m) {
        scale_rows(acc_o[m], softmax[m].update(scores[m], factor));
      }
      Warp::accumulate(acc_o, scores, kv_tile(true, queue.number()));
    }

    cp_async_wait<0>();  // With no step, the queries are still on their way.
#pragma unroll
    for (int m = 0; m < kFragments; ++m) {
      store_output<Config>(arguments, tile, place.split, Warp::place_of(m), acc_o[m],
                           softmax[m].finish(FragmentScores<Config>::scale(arguments)));
    }
  }

  static StreamedTile kv_tile(bool values, u32 step) {
    return {dynamic_shared() + Warp::kSharesBytes + ResidentTile::kBytes +
            (step % kStages * 2 + values) * StreamedTile::kBytes};
  }

  /// After this the next K or V tile has arrived, and every warp has finished with the one before
  /// it.
  static void wait_for_tile() {
    cp_async_wait<2 * kStages - 2>();
    __syncthreads();
  }
};

}  // namespace structjit::kernels
