#pragma once

#include "attention/cuda/results.hpp"
#include "attention/cuda/row_terms.hpp"
#include "attention/cuda/warp_tile.hpp"
#include "kit/cuda/entry.hpp"

namespace structjit::kernels {

/// A block owns a tile of queries or, if `kOwnsKeys`, of keys. It recomputes the weights of all
/// that the tile meets, so no two blocks add to the same place and every run gives the same bits.
///
/// It gives the gradient of its own rows if `kGradOwn`, and that of their values if `kGradValues`.
/// Queries go with grad_out as keys go with values, so one body serves both kinds of tile.
template <class Config>
class AttentionBackward {
  using Own = WarpTile<Config>;
  using Data = typename Config::Data;
  using RowPanel = typename Own::RowPanel;
  using StepPanel = typename Own::StepPanel;
  using Step = typename Own::Step;
  static constexpr bool kOwnsKeys = Config::kOwnsKeys;
  static constexpr int kStages = Config::kStages;
  static constexpr int kFragments = Config::kFragments;

 public:
  using Arguments = AttentionArguments;
  static constexpr int kThreads = Own::kThreads;

  static void run(const Arguments& arguments) {
    for_each_place<Config>(arguments.order, kOwnsKeys ? arguments.keys : arguments.queries,
                           blockIdx.x, [&](const TilePlace& place) {
                             run_tile(arguments, place);
                             if constexpr (Config::kVarlen)
                               __syncthreads();  // Another tile may follow.
                           });
  }

 private:
  static void run_tile(const Arguments& arguments, const TilePlace& place) {
    const Tile tile =
        kOwnsKeys ? Tile::of_keys(arguments, place) : Tile::of_queries(arguments, place);
    const SequenceTokens& own = kOwnsKeys ? tile.keys : tile.queries;
    if (tile.tokens.begin >= own.room) return;
    Own::start_rows(own_panel(0), tile, own, kOwnsKeys ? arguments.k : arguments.q);
    if constexpr (Config::kGradOwn) {
      Own::start_rows(own_panel(1), tile, own, kOwnsKeys ? arguments.v : arguments.grad_out);
    }
    cp_async_commit();

    AttentionBackward backward(arguments, tile);
    if constexpr (kOwnsKeys) {
#pragma unroll 1
      for (int i = 0; i < arguments.group; ++i)
        backward.walk(tile.first_head * arguments.group + i);
    } else {
      backward.walk(tile.first_head);
    }

    cp_async_wait<0>();  // With no step, the tile's own rows are still on their way.
#pragma unroll
    for (int strip = 0; strip < kFragments; ++strip) {
      if constexpr (Config::kGradOwn) {
        store_gradient<Config>(arguments, kOwnsKeys ? arguments.grad_k : arguments.grad_q, tile,
                               own, Own::place_of(strip), backward.grad_own_[strip],
                               arguments.scale);
      }
      if constexpr (Config::kGradValues) {
        store_gradient<Config>(arguments, arguments.grad_v, tile, own, Own::place_of(strip),
                               backward.grad_values_[strip], 1);
      }
    }
  }

  AttentionBackward(const Arguments& arguments, const Tile& tile)
      : arguments_(arguments), tile_(tile) {
    Own::clear(grad_own_);
    Own::clear(grad_values_);
    if constexpr (!kOwnsKeys) {
      int rows[2 * kFragments];
#pragma unroll
      for (int i = 0; i < 2 * kFragments; ++i)
        rows[i] = Own::first_row(i / 2) + AccFragment<8>::row_of(i % 2 * 2);
      AttentionTerms<Config>::find(arguments, tile, rows, own_terms_);
    }
  }

  // Shared memory holds the slices' shares of two products, two panels of the tile's own, two for
  // each stage, and the stages' terms.
  static u32 shares(int which) { return dynamic_shared() + which * Own::kSharesBytes; }
  static RowPanel own_panel(int which) { return {shares(2) + which * RowPanel::kBytes}; }
  static StepPanel met_panel(u32 stage, int which) {
    return {own_panel(2).address + (2 * stage + which) * StepPanel::kBytes};
  }
  static u32 met_terms(u32 stage, u32 line) {
    return met_panel(kStages, 0).address + (stage * Config::kStep + line) * u32{sizeof(RowTerms)};
  }

  void walk(int query_head) {
    const typename Own::Steps steps(tile_, kOwnsKeys ? arguments_.by_key : arguments_.by_query,
                                    query_head);
    StepQueue<typename Own::Steps, kStages> queue(steps);
    const auto start = [&](int ahead) {
      if (queue.has(ahead)) {
        start_step(u32(queue.number() + ahead) % kStages, queue[ahead], steps.readable(),
                   query_head);
      }
      cp_async_commit();
    };
    __syncthreads();  // Every warp has finished with the head before.
#pragma unroll
    for (int ahead = 0; ahead < kStages - 1; ++ahead) start(ahead);

    StripScores<Config> scoring[kFragments];
#pragma unroll
    for (int strip = 0; strip < kFragments; ++strip) {
      scoring[strip] = {arguments_, tile_, Own::first_row(strip), kOwnsKeys ? query_head : -1};
    }
#pragma unroll 1
    for (; queue.has(0); queue.advance()) {
      if constexpr (kStages == 1) start(0);
      cp_async_wait<largest(kStages - 2, 0)>();
      __syncthreads();
      if constexpr (kStages > 1) start(kStages - 1);
      take_step(u32(queue.number()) % kStages, queue[0], steps.is_masked(queue[0]), scoring);
      if constexpr (kStages == 1) __syncthreads();
    }
  }

  void start_step(u32 stage, const Step& step, Interval readable, int query_head) const {
    const SequenceTokens& met = kOwnsKeys ? tile_.queries : tile_.keys;
    const int head = kOwnsKeys ? query_head : query_head / arguments_.group;
    const auto start = [&](int which, const HeadTensor& tensor) {
      Own::start_tokens(met_panel(stage, which), step, readable,
                        met.row<const Data>(tensor, head, 0), tensor.token_stride);
    };
    start(0, kOwnsKeys ? arguments_.q : arguments_.k);
    start(1, kOwnsKeys ? arguments_.grad_out : arguments_.v);
    if constexpr (kOwnsKeys) {
#pragma unroll
      for (int first = 0; first < Config::kStep; first += kThreads) {
        const int line = first + Own::thread();
        if (line >= Config::kStep) break;
        const int token = Own::token_of(step, line);
        cp_async_8(met_terms(stage, line),
                   met.row<const RowTerms>(arguments_.terms, head, 0) + token,
                   readable.holds(token));
      }
    }
  }

  static void multiply(typename Own::Scores& scores, typename Own::Scores& gradients, u32 stage) {
    Own::multiply(scores, own_panel(0), met_panel(stage, 0));
    Own::post_share(scores, shares(0));
    if constexpr (Config::kGradOwn) {
      Own::multiply(gradients, own_panel(1), met_panel(stage, 1));
      Own::post_share(gradients, shares(1));
    } else {
      Own::clear(gradients);
    }
    if constexpr (Own::kSlices > 1) __syncthreads();
    Own::add_shares(scores, shares(0));
    if constexpr (Config::kGradOwn) Own::add_shares(gradients, shares(1));
  }

  void take_step(u32 stage, const Step& step, bool masked,
                 const StripScores<Config> (&scoring)[kFragments]) {
    typename Own::Scores weights;
    typename Own::Scores gradients;
    multiply(weights, gradients, stage);
    const bool exactly = StripScores<Config>::template needs_exact_scores<
        kOwnsKeys ? (Config::kStep + kWarpThreads - 1) / kWarpThreads : 2 * kFragments>([&](int i) {
      if constexpr (!kOwnsKeys) return own_terms_[i].lse;
      return *shared_pointer<float>(
          met_terms(stage, (i * kWarpThreads + lane_index()) % Config::kStep));
    });
#pragma unroll
    for (int strip = 0; strip < kFragments; ++strip) {
      const auto terms_of = [&](int i) {
        if constexpr (!kOwnsKeys) return own_terms_[2 * strip + i / 2 % 2];
        const float4 pair =
            *shared_pointer<float4>(met_terms(stage, weights[0].column_of(i / 2 * 2)));
        return i % 2 == 0 ? RowTerms{pair.x, pair.y} : RowTerms{pair.z, pair.w};
      };
      const auto slopes = scoring[strip].to_weights(weights[strip], step, exactly,
                                                    [&](int i) { return terms_of(i).lse; });
      to_score_gradients(gradients[strip], weights[strip], slopes,
                         [&](int i) { return terms_of(i).delta; });
    }
    if (masked) {
#pragma unroll
      for (int strip = 0; strip < kFragments; ++strip) {
        scoring[strip].hide(weights[strip], step, 0);
        scoring[strip].hide(gradients[strip], step, 0);
      }
    }
    if constexpr (Config::kGradValues) Own::accumulate(grad_values_, weights, met_panel(stage, 1));
    if constexpr (Config::kGradOwn) Own::accumulate(grad_own_, gradients, met_panel(stage, 0));
  }

  const Arguments& arguments_;
  const Tile& tile_;
  RowTerms own_terms_[2 * kFragments];
  typename Own::Sums grad_own_;
  typename Own::Sums grad_values_;
};

}  // namespace structjit::kernels
