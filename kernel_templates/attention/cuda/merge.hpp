#pragma once

#include "attention/cuda/scores.hpp"
#include "common/cuda/entry.hpp"
#include "common/cuda/pack.hpp"

namespace structjit::kernels {

/// Joins the results of a query's splits by their log-sum-exps, in a fixed order. A warp takes one
/// query.
template <class Config>
struct AttentionMerge {
  using Arguments = AttentionArguments;
  using Data = typename Config::Data;
  static constexpr int kThreads = kRowKernelThreads;
  static constexpr int kPack = 4;
  static_assert(kThreads == kMergeRows * kWarpThreads);

  static void run(const Arguments& arguments) {
    const Tile tile = Tile::of_queries(arguments, TilePlace(arguments.order, blockIdx.x));
    const SequenceTokens& queries = tile.queries;
    const auto [head, token] = tile.row(threadIdx.x / kWarpThreads);
    if (token >= tile.tokens.end) return;
    const int splits = arguments.splits;
    const float* lse = queries.row<const float>(arguments.split_lse, head, token);
    const float* parts = queries.row<const float>(arguments.split_out, head, token);

    float peak = -infinity();
    for (int split = lane_index(); split < splits; split += kWarpThreads)
      peak = fmaxf(peak, lse[split]);
#pragma unroll
    for (int mask = 1; mask < kWarpThreads; mask *= 2) peak = fmaxf(peak, shuffle_xor(peak, mask));
    const float base = peak == -infinity() ? 0 : peak;

    for (int index = lane_index() * kPack; index < Config::kHeadDim;
         index += kWarpThreads * kPack) {
      float total = 0;
      float sums[kPack] = {};
#pragma unroll 8
      for (int split = 0; split < splits; ++split) {
        Pack<float, kPack> part;
        part.load(parts + split * Config::kHeadDim + index);
        const float weight = power_of_two(lse[split] - base);
        total += weight;
#pragma unroll
        for (int i = 0; i < kPack; ++i) sums[i] = fmaf(weight, part.get(i), sums[i]);
      }
      const float normaliser = total == 0 ? 0 : __frcp_rn(total);
      Pack<Data, kPack> result;
#pragma unroll
      for (int i = 0; i < kPack; ++i) result.set(i, narrow<Data>(sums[i] * normaliser));
      result.store(queries.row<Data>(arguments.out, head, token) + index);
      if (index == 0 && arguments.lse.data != nullptr) {
        *queries.row<float>(arguments.lse, head, token) = (base + __log2f(total)) * kLogOf2;
      }
    }
  }
};

}  // namespace structjit::kernels
