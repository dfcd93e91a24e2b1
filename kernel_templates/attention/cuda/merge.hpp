#pragma once

#include "attention/cuda/epilogue.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/cuda/pack.hpp"

namespace structjit::kernels {

/// The combine step of split-KV (Flash-Decoding). It joins a query's partial outputs by their LSEs,
/// in order. A warp takes one query of one head.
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

  static void run(const Arguments& arguments) {
    const int warp = threadIdx.x / kWarpThreads;
    if constexpr (Config::kScheduled) {
      const u32 heads = arguments.heads;
      const u32 count = *arguments.work.count * heads;
      for (u32 row = blockIdx.x * kMergeRows + warp; row < count; row += gridDim.x * kMergeRows) {
        const auto [sequence, token, split] = arguments.work.items[row / heads];
        run_row(arguments, {arguments.queries, sequence}, split, {int(row % heads), token});
      }
    } else {
      for_each_place<Config>(arguments.order, arguments.queries, blockIdx.x,
                             [&](const TilePlace& place) {
                               const Tile tile = Tile::of_queries(arguments, place);
                               if (const TileRow row = tile.row(warp); row.token < tile.tokens.end)
                                 run_row(arguments, tile.queries, {0, arguments.splits, 0}, row);
                             });
    }
  }

 private:
  struct Sums {
    SoftmaxMerge merge;
    float at[kPack] = {};

    /// Takes up to kInFlight splits. No load has to wait for another.
    void add(const float* lse, const float* parts, int count, i64 to_remainder) {
      float logs[kInFlight];
      float remainders[kInFlight];
      Pack<float, kPack> terms[kInFlight];
#pragma unroll
      for (int split = 0; split < kInFlight; ++split) {
        logs[split] = split < count ? lse[split] : -infinity();
        remainders[split] = Config::kHasRemainders && split < count ? lse[split + to_remainder] : 0;
        if (split < count) terms[split].load(parts + split * Config::kValueDim);
      }
#pragma unroll
      for (int split = 0; split < kInFlight; ++split) {
        const SoftmaxMerge::Factors factors = merge.add(logs[split], remainders[split]);
#pragma unroll
        for (int i = 0; i < kPack; ++i) at[i] = factors(at[i], terms[split].get(i));
      }
    }
  };

  static void run_row(const Arguments& arguments, const SequenceTokens& queries, Split split,
                      TileRow row) {
    const float* lse = partials_of<Config>(arguments.split_lse, queries, split, row);
    const float* parts = partials_of<Config>(arguments.split_out, queries, split, row);
    for (int index = lane_index() * kPack; index < Config::kValueDim;
         index += kWarpThreads * kPack) {
      Sums sums{SoftmaxMerge::of_head<Config>(arguments, row.head)};
#pragma unroll 1
      for (int first = 0; first < split.parts; first += kInFlight) {
        sums.add(lse + first, parts + first * Config::kValueDim + index, split.parts - first,
                 arguments.split_lse.stride);
      }
      const float normaliser = sums.merge.normaliser() * arguments.out_scale;
      Pack<Data, kPack> result;
#pragma unroll
      for (int i = 0; i < kPack; ++i) result.set(i, narrow<Data>(sums.at[i] * normaliser));
      result.store(queries.row<Data>(arguments.out, row.head, row.token) + index);
      if (index == 0 && arguments.lse.data != nullptr) {
        float* to = queries.row<float>(arguments.lse, row.head, row.token);
        to[0] = sums.merge.lse();
        if constexpr (Config::kHasRemainders) to[arguments.lse.stride] = sums.merge.lse_remainder();
      }
    }
  }
};

}  // namespace structjit::kernels
