#pragma once

#include "attention/cuda/softmax.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/cuda/pack.hpp"

namespace structjit::kernels {

/// The combine step of split-KV (Flash-Decoding). It joins a query's partial outputs by their LSEs,
/// in a fixed order. A warp takes one query.
template <class Config>
struct AttentionMerge {
  using Arguments = AttentionArguments;
  using Data = typename Config::Data;
  static constexpr int kThreads = kRowKernelThreads;
  static constexpr int kPack = 4;
  static constexpr int kInFlight = 16;
  /// Left to itself, the compiler saves registers by starting the loads one at a time.
  static constexpr int kOccupancy = 4;
  static_assert(kThreads == kMergeRows * kWarpThreads);

  /// The weights are relative to the running maximum, so no load has to wait for another.
  struct Sums {
    float row_max = -infinity();
    float total = 0;
    float at[kPack] = {};

    /// Takes up to kInFlight splits.
    void add(const float* lse, const float* parts, int count, i64 to_remainder) {
      float logs[kInFlight];
      Pack<float, kPack> terms[kInFlight];
#pragma unroll
      for (int split = 0; split < kInFlight; ++split) {
        logs[split] = split < count ? lse[split] : -infinity();
        if (split < count) terms[split].load(parts + split * Config::kHeadDim);
      }
      const float before = row_max;
#pragma unroll
      for (const float log : logs) row_max = fmaxf(row_max, log);
      const float base = row_max == -infinity() ? 0 : row_max;
      const float decay = exp2_approx((before - base) * kLog2OfE);
      total *= decay;
#pragma unroll
      for (float& sum : at) sum *= decay;
#pragma unroll
      for (int split = 0; split < kInFlight; ++split) {
        float exponent = logs[split] - base;
        if (Config::kHasScoreMod && split < count) exponent += lse[split + to_remainder];
        const float weight = exp2_approx(exponent * kLog2OfE);
        total += weight;
#pragma unroll
        for (int i = 0; i < kPack; ++i) at[i] = fmaf(weight, terms[split].get(i), at[i]);
      }
    }
  };

  static void run(const Arguments& arguments) {
    for_each_place<Config>(
        arguments.order, arguments.queries, blockIdx.x,
        [&](const TilePlace& place) { run_tile(arguments, Tile::of_queries(arguments, place)); });
  }

 private:
  static void run_tile(const Arguments& arguments, const Tile& tile) {
    const SequenceTokens& queries = tile.queries;
    const auto [head, token] = tile.row(threadIdx.x / kWarpThreads);
    if (token >= tile.tokens.end) return;
    const int splits = arguments.splits;
    const float* lse = queries.row<const float>(arguments.split_lse, head, token);
    const float* parts = queries.row<const float>(arguments.split_out, head, token);

    for (int index = lane_index() * kPack; index < Config::kHeadDim;
         index += kWarpThreads * kPack) {
      Sums sums;
#pragma unroll 1
      for (int first = 0; first < splits; first += kInFlight)
        sums.add(lse + first, parts + first * Config::kHeadDim + index, splits - first, splits);
      const float total = sums.total;
      const float normaliser = total == 0 ? 0 : __frcp_rn(total);
      Pack<Data, kPack> result;
#pragma unroll
      for (int i = 0; i < kPack; ++i) result.set(i, narrow<Data>(sums.at[i] * normaliser));
      result.store(queries.row<Data>(arguments.out, head, token) + index);
      if (index == 0 && arguments.lse.data != nullptr) {
        store_lse<Config>(queries, arguments.lse, head, token, sums.row_max, __logf(total));
      }
    }
  }
};

}  // namespace structjit::kernels
