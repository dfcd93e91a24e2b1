#pragma once

#include "attention/cuda/warpgroup/arguments.hpp"
#include "attention/tile.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/cuda/pack.hpp"

namespace structjit::kernels {

/// The backward postprocess: it scales `dq_accum` and rounds it to dQ. A thread takes 16 columns of
/// one query.
template <class Config>
struct ConvertDq {
  using Arguments = WarpgroupArguments;
  using Data = typename Config::Data;
  static constexpr int kThreadsInRow = (Config::kHeadDim + kDqAccumColumns - 1) / kDqAccumColumns;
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
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (column + 8 * half >= Config::kHeadDim) break;
      Pack<Data, 8> rounded;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        rounded.set(i, narrow<Data>(sums.get(i / 2 * 4 + 2 * half + i % 2) * call.scale));
      }
      rounded.store(queries.row<Data>(call.grad_q, place.first_head, token) + column + 8 * half);
    }
  }
};

}  // namespace structjit::kernels
