#pragma once

#include "attention/cuda/epilogue.hpp"
#include "attention/cuda/half_queries.hpp"
#include "attention/cuda/kv_stream.hpp"
#include "kit/cuda/entry.hpp"

namespace structjit::kernels {

/// FlashAttention-2's forward pass. A block takes one Q tile through its keys, or through one split
/// of them.
///
/// Shared memory holds the slices' partial scores, the Q tile, and the KvStream.
template <class Config>
class AttentionForward {
  using Warp = WarpTile<Config>;
  using Data = typename Config::Data;
  using Keys = typename Warp::Keys;
  using Values = typename Warp::Values;
  static constexpr int kFragments = Config::kFragments;
  static constexpr bool kConvertsQ = !kSame<OperandOf<Config>, Data>;

 public:
  using Arguments = ArgumentsOf<Config>;
  static constexpr int kThreads = Warp::kThreads;

  static void run(const Arguments& arguments) {
    const auto visit = [&](const TilePlace& place) {
      const Tile tile = Tile::of_queries(arguments, place);
      if (!tile.tokens.is_empty()) AttentionForward(arguments, tile).run_tile(place.own_split());
      if constexpr (Config::kVarlen || Config::kScheduled) __syncthreads();  // Another may follow.
    };
    if constexpr (Config::kScheduled) {
      const u32 count = *arguments.work.count * arguments.order.sequence_stacks;
#pragma unroll 1
      for (u32 index = blockIdx.x; index < count; index += gridDim.x)
        visit(TilePlace(arguments.order, arguments.work, index));
    } else {
      for_each_place<Config>(arguments.order, arguments.queries, blockIdx.x, visit);
    }
  }

 private:
  AttentionForward(const Arguments& arguments, const Tile& tile)
      : arguments_(arguments), tile_(tile) {}

  static FragmentPlace place_of(int m) { return Warp::template place_of<Values>(m); }

  void run_tile(Split split) {
    const typename Keys::Resident q_tile{dynamic_shared() + Warp::kSharesBytes};
    if constexpr (!kConvertsQ)
      Warp::template load_resident<Keys>(q_tile, tile_, tile_.queries, arguments_.q);

    typename Warp::Steps steps(tile_, arguments_.by_query, tile_.first_head);
    if (split.parts > 1) {
      Config::kInvariant ? steps.keep_segment(split.part)
                         : steps.keep_part(split.part, split.parts);
    }
    KvStream<Config> stream(arguments_, tile_, steps, q_tile.address + q_tile.kBytes);

    const bool merges = Config::kInvariant && split.parts == 1;
    Warp::clear(acc_o_);
    Warp::clear(merged_);
#pragma unroll
    for (int m = 0; m < kFragments; ++m) {
      scoring_[m] = {arguments_, tile_, Warp::first_row(m)};
      if constexpr (kConvertsQ) q_units_[m] = load_q_as_half<Config>(q_tile, arguments_, tile_, m);
      if constexpr (Config::kInvariant) merges_[m] = {arguments_, tile_, place_of(m)};
    }

#pragma unroll 1
    for (; stream.has_step(); stream.advance()) {
      typename Warp::Scores scores;
      Warp::multiply(scores, q_tile, stream.take_keys());
      Warp::post_share(scores, dynamic_shared());
      const typename Values::Streamed values = stream.take_values();
      Warp::add_shares(scores, dynamic_shared());
      to_weights(scores, stream.step(), steps.is_masked(stream.step()));
      Warp::accumulate(acc_o_, scores, values);
      if (merges && steps.ends_segment(stream.number())) merge_segment();
    }

    cp_async_wait<0>();  // With no step, the queries are still on their way.
#pragma unroll
    for (int m = 0; m < kFragments; ++m) {
      if (merges) acc_o_[m] = merged_[m];
      store_output<Config>(arguments_, tile_, split, place_of(m), acc_o_[m],
                           merges ? merges_[m].finish() : finish_softmax(m));
    }
  }

  void to_weights(typename Warp::Scores& scores, const typename Warp::Step& step, bool masked) {
#pragma unroll
    for (int m = 0; m < kFragments; ++m) {
      if constexpr (kConvertsQ) scale_rows(scores[m], q_units_[m]);
      scoring_[m].template to_logits<true>(scores[m], step);
      if constexpr (Config::kHasBias) scoring_[m].add_bias(scores[m], step);
    }
    if constexpr (Config::kHasMaskMod) {
      const auto pieces = PartialPieces<Warp::Steps::kPieces>::of(
          PartialLine<Config>(arguments_, tile_, tile_.first_head), step);
      if (pieces.is_partial()) {
#pragma unroll
        for (int m = 0; m < kFragments; ++m)
          scoring_[m]
              .template find_shown<Config::kStep>(step, pieces)
              .apply(scores[m], -infinity());
      }
    }
    if (masked) {
#pragma unroll
      for (int m = 0; m < kFragments; ++m) scoring_[m].apply_mask(scores[m], step, -infinity());
    }
    const float factor = FragmentScores<Config>::factor(arguments_);
#pragma unroll
    for (int m = 0; m < kFragments; ++m) {
      const auto raised = softmax_[m].raise(scores[m], factor);
      softmax_[m].weigh(scores[m], raised);
      // A decode has few rows, so most of its steps raise no maximum.
      const auto [upper, lower] = raised.decay.at;
      if (Config::kWarps * kFragments > 1 || __any_sync(kWholeWarp, upper != 1 || lower != 1))
        scale_rows(acc_o_[m], raised.decay);
      if constexpr (Config::kDropout)
        scoring_[m].template find_kept<Config::kStep>(step).apply(scores[m], 0);
    }
  }

  SoftmaxResult finish_softmax(int m) const {
    return softmax_[m].finish(FragmentScores<Config>::scale(arguments_));
  }

  /// It does in registers what a split and AttentionMerge would, with the same roundings.
  void merge_segment() {
#pragma unroll
    for (int m = 0; m < kFragments; ++m) {
      const SoftmaxResult part = finish_softmax(m);
      scale_rows(acc_o_[m], part.normalisers);
      const SoftmaxMerge::Factors factors[] = {merges_[m].add(part, 0), merges_[m].add(part, 1)};
#pragma unroll
      for (int i = 0; i < acc_o_[m].kCount; ++i)
        merged_[m].at[i] = factors[i / 2 % 2](merged_[m].at[i], acc_o_[m].at[i]);
      softmax_[m] = {};
    }
    Warp::clear(acc_o_);
  }

  const Arguments& arguments_;
  const Tile& tile_;
  FragmentScores<Config> scoring_[kFragments];
  RowPair q_units_[kFragments];
  OnlineSoftmax<Data> softmax_[kFragments];
  typename Values::Sums acc_o_;
  // With batch invariance, the segments that are finished.
  RowMerges<Config> merges_[kFragments];
  typename Values::Sums merged_;
};

}  // namespace structjit::kernels
