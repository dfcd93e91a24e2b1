#pragma once

#include "attention/cuda/epilogue.hpp"
#include "attention/cuda/preprocess.hpp"
#include "attention/cuda/warp_tile.hpp"
#include "kit/cuda/entry.hpp"

namespace structjit::kernels {

/// FlashAttention-2's backward pass, as a dQ kernel and a dK/dV kernel. A block keeps tiles of Q
/// and dO resident and streams K and V past them or, if `kKvResident`, the other way round. Each
/// kernel recomputes P, so no two blocks add to the same place and the result is deterministic.
///
/// It gives dQ or dK if `kGradResident`, and dV if `kGradValues`. Q goes with dO as K goes with V,
/// so one body serves both kernels.
template <class Config>
class AttentionBackward {
  using Warp = WarpTile<Config>;
  using Data = typename Config::Data;
  using Keys = typename Warp::Keys;
  using Values = typename Warp::Values;
  using Step = typename Warp::Step;
  using Pieces = PartialPieces<Warp::Steps::kPieces>;
  static constexpr bool kKvResident = Config::kKvResident;
  static constexpr bool kScatters = kKvResident && Config::kGradResident;
  static constexpr int kStages = Config::kStages;
  static constexpr int kFragments = Config::kFragments;

 public:
  using Arguments = ArgumentsOf<Config>;
  static constexpr int kThreads = Warp::kThreads;

  static void run(const Arguments& arguments) {
    for_each_place<Config>(arguments.order, kKvResident ? arguments.keys : arguments.queries,
                           blockIdx.x, [&](const TilePlace& place) {
                             run_tile(arguments, place);
                             if constexpr (Config::kVarlen)
                               __syncthreads();  // Another tile may follow.
                           });
  }

 private:
  static void run_tile(const Arguments& arguments, const TilePlace& place) {
    const Tile tile =
        kKvResident ? Tile::of_keys(arguments, place) : Tile::of_queries(arguments, place);
    const SequenceTokens& resident = kKvResident ? tile.keys : tile.queries;
    if (tile.tokens.begin >= resident.room) return;
    const int replicas = kKvResident ? arguments.replicas : 1;
    Warp::template load_resident<Keys>(resident_keys(), tile, resident,
                                       kKvResident ? arguments.k : arguments.q, replicas);
    if constexpr (Config::kGradResident) {
      Warp::template load_resident<Values>(resident_values(), tile, resident,
                                           kKvResident ? arguments.v : arguments.grad_out,
                                           replicas);
    }
    cp_async_commit();

    AttentionBackward backward(arguments, tile);
    if constexpr (kKvResident) {
#pragma unroll 1
      for (int i = 0; i < arguments.group; ++i)
        backward.walk(tile.first_head * arguments.group + i);
    } else {
      backward.walk(tile.first_head);
    }
    backward.capture_gradients_.flush();

    cp_async_wait<0>();  // With no step, the resident tiles are still on their way.
#pragma unroll
    for (int m = 0; m < kFragments; ++m) {
      if constexpr (Config::kGradResident) {
        store_gradient<Config, Config::kHeadDim>(
            arguments, kKvResident ? arguments.grad_k : arguments.grad_q, tile, resident,
            Warp::template place_of<Keys>(m), backward.grad_resident_[m], arguments.scale);
      }
      if constexpr (Config::kGradValues) {
        store_gradient<Config, Config::kValueDim>(
            arguments, arguments.grad_v, tile, resident, Warp::template place_of<Values>(m),
            backward.grad_values_[m], Config::kDropout ? arguments.out_scale : 1);
      }
    }
  }

  AttentionBackward(const Arguments& arguments, const Tile& tile)
      : arguments_(arguments), tile_(tile) {
    Warp::clear(grad_resident_);
    Warp::clear(grad_values_);
    if constexpr (!kKvResident) {
      int rows[2 * kFragments];
#pragma unroll
      for (int i = 0; i < 2 * kFragments; ++i)
        rows[i] = Warp::first_row(i / 2) + AccFragment<8>::row_of(i % 2 * 2);
      BackwardPreprocess<Config>::find(arguments, tile, rows, lse_delta_);
    }
  }

  // Shared memory holds the slices' partial sums of S and dP, the two resident tiles, two streamed
  // tiles for each stage, and the stages' LSE and delta.
  static u32 shares(int which) { return dynamic_shared() + which * Warp::kSharesBytes; }
  static typename Keys::Resident resident_keys() { return {shares(2)}; }
  static typename Values::Resident resident_values() {
    return {shares(2) + Keys::Resident::kBytes};
  }
  static typename Keys::Streamed streamed_keys(u32 stage) {
    return {resident_values().address + Values::Resident::kBytes +
            stage * (Keys::Streamed::kBytes + Values::Streamed::kBytes)};
  }
  static typename Values::Streamed streamed_values(u32 stage) {
    return {streamed_keys(stage).address + Keys::Streamed::kBytes};
  }
  static u32 streamed_lse_delta(u32 stage, u32 line) {
    return streamed_keys(kStages).address + (stage * Config::kStep + line) * u32{sizeof(LseDelta)};
  }

  void walk(int query_head) {
    const typename Warp::Steps steps(tile_, kKvResident ? arguments_.by_key : arguments_.by_query,
                                     query_head);
    StepQueue<typename Warp::Steps, kStages> queue(steps);
    const auto start = [&](int ahead) {
      if (queue.has(ahead)) {
        load_step(u32(queue.number() + ahead) % kStages, queue[ahead], steps.readable(),
                  query_head);
      }
      cp_async_commit();
    };
    __syncthreads();  // Every warp has finished with the head before.
#pragma unroll
    for (int ahead = 0; ahead < kStages - 1; ++ahead) start(ahead);

    FragmentScores<Config> scoring[kFragments];
#pragma unroll
    for (int m = 0; m < kFragments; ++m) {
      scoring[m] = {arguments_, tile_, Warp::first_row(m), kKvResident ? query_head : -1};
    }
#pragma unroll 1
    for (; queue.has(0); queue.advance()) {
      if constexpr (kStages == 1) start(0);
      cp_async_wait<largest(kStages - 2, 0)>();
      __syncthreads();
      if constexpr (kStages > 1) start(kStages - 1);
      take_step(u32(queue.number()) % kStages, queue[0], steps.is_masked(queue[0]),
                Pieces::of(PartialLine<Config>(arguments_, tile_, query_head), queue[0]), scoring);
      if constexpr (kStages == 1) __syncthreads();
    }
  }

  void load_step(u32 stage, const Step& step, Interval readable, int query_head) const {
    const SequenceTokens& streamed = kKvResident ? tile_.queries : tile_.keys;
    const int head = kKvResident ? query_head : query_head / arguments_.group;
    const auto lines_of = [&](const HeadTensor& tensor) {
      return Warp::lines_of(step, readable, streamed.row<const Data>(tensor, head, 0),
                            tensor.token_stride);
    };
    Warp::template load_lines<Keys>(streamed_keys(stage),
                                    lines_of(kKvResident ? arguments_.q : arguments_.k));
    Warp::template load_lines<Values>(streamed_values(stage),
                                      lines_of(kKvResident ? arguments_.grad_out : arguments_.v));
    if constexpr (kKvResident) {
#pragma unroll
      for (int first = 0; first < Config::kStep; first += kThreads) {
        const int line = first + Warp::thread();
        if (line >= Config::kStep) break;
        const int token = Warp::token_of(step, line);
        cp_async_8(streamed_lse_delta(stage, line),
                   streamed.row<const LseDelta>(arguments_.lse_delta, head, 0) + token,
                   readable.holds(token));
      }
    }
  }

  static void multiply(typename Warp::Scores& scores, typename Warp::Scores& gradients, u32 stage) {
    Warp::multiply(scores, resident_keys(), streamed_keys(stage));
    Warp::post_share(scores, shares(0));
    if constexpr (Config::kGradResident) {
      Warp::template multiply<typename Warp::Product>(gradients, resident_values(),
                                                      streamed_values(stage));
      Warp::post_share(gradients, shares(1));
    } else {
      Warp::clear(gradients);
    }
    if constexpr (Warp::kSlices > 1) __syncthreads();
    Warp::add_shares(scores, shares(0));
    if constexpr (Config::kGradResident) Warp::add_shares(gradients, shares(1));
  }

  void take_step(u32 stage, const Step& step, bool masked, const Pieces& pieces,
                 const FragmentScores<Config> (&scoring)[kFragments]) {
    typename Warp::Scores weights;
    typename Warp::Scores gradients;
    multiply(weights, gradients, stage);
    const bool exactly = FragmentScores<Config>::template needs_exact_scores<
        kKvResident ? (Config::kStep + kWarpThreads - 1) / kWarpThreads : 2 * kFragments>(
        [&](int i) {
          if constexpr (!kKvResident) return lse_delta_[i].lse;
          return *shared_pointer<float>(
              streamed_lse_delta(stage, (i * kWarpThreads + lane_index()) % Config::kStep));
        });
#pragma unroll
    for (int m = 0; m < kFragments; ++m) {
      const auto lse_delta_of = [&](int i) {
        if constexpr (!kKvResident) return lse_delta_[2 * m + i / 2 % 2];
        const float4 pair =
            *shared_pointer<float4>(streamed_lse_delta(stage, weights[0].column_of(i / 2 * 2)));
        return i % 2 == 0 ? LseDelta{pair.x, pair.y} : LseDelta{pair.z, pair.w};
      };
      differentiate(weights[m], gradients[m], scoring[m], step, pieces, masked, exactly,
                    lse_delta_of);
    }
    if (masked) {
#pragma unroll
      for (int m = 0; m < kFragments; ++m) {
        scoring[m].apply_mask(weights[m], step, 0);
        scoring[m].apply_mask(gradients[m], step, 0);
      }
    }
    if constexpr (Config::kGradValues)
      Warp::accumulate(grad_values_, weights, streamed_values(stage));
    if constexpr (Config::kGradResident)
      Warp::accumulate(grad_resident_, gradients, streamed_keys(stage));
  }

  /// From S and dP to the weights that met V, and dS. The Band is left to the caller.
  template <class Fragment, class LseDeltaOf>
  void differentiate(Fragment& weights, Fragment& gradients, const FragmentScores<Config>& scoring,
                     const Step& step, const Pieces& pieces, bool masked, bool exactly,
                     const LseDeltaOf& lse_delta_of) {
    const Fragment dots = weights;
    const Fragment slopes = scoring.template to_logits_and_slopes<true>(weights, step);
    if constexpr (Config::kHasBias) scoring.add_bias(weights, step);
    scoring.to_weights(weights, step, exactly, [&](int i) { return lse_delta_of(i).lse; });
    ShownElements shown;
    if constexpr (Config::kHasMaskMod) {
      if (pieces.is_partial()) shown = scoring.template find_shown<Config::kStep>(step, pieces);
      shown.apply(weights, 0);
    }
    ShownElements kept;
    if constexpr (Config::kDropout) {
      kept = scoring.template find_kept<Config::kStep>(step);
      drop_gradients(gradients, kept, arguments_.out_scale);
    }
    constexpr bool kToCaptures = decltype(capture_gradients_)::kIsNeeded;
    constexpr bool kToBias = kScatters && Config::kBiasGradient;
    // The slices of a row all have its scores.
    if ((kToCaptures || kToBias) && Warp::slice() == 0) {
      if (masked) scoring.apply_mask(weights, step, 0);
      const auto of_logit = [&](int i) {
        return weights.at[i] * (gradients.at[i] - lse_delta_of(i).delta);
      };
      if constexpr (kToCaptures) scoring.scatter(capture_gradients_, dots, weights, step, of_logit);
      if constexpr (kToBias) scoring.scatter_bias(weights, step, of_logit);
    }
    to_score_gradients(gradients, weights, slopes, [&](int i) { return lse_delta_of(i).delta; });
    shown.apply(gradients, 0);
    kept.apply(weights, 0);
  }

  const Arguments& arguments_;
  const Tile& tile_;
  LseDelta lse_delta_[2 * kFragments];
  typename Keys::Sums grad_resident_;
  typename Values::Sums grad_values_;
  ScoreGradients<Config, kScatters> capture_gradients_;
};

}  // namespace structjit::kernels
