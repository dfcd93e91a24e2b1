#pragma once

#include "attention/cuda/groups/arguments.hpp"
#include "attention/tile.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/cuda/pack.hpp"

namespace structjit::kernels {

/// Turns `grad_q_sums` into the gradient of the queries. A thread takes 16 columns of one query.
template <class Config>
struct RoundSums {
  using Arguments = GroupArguments;
  using Data = typename Config::Data;
  static constexpr int kThreadsInRow = (Config::kHeadDim + kSummedColumns - 1) / kSummedColumns;
  static constexpr int kThreads = kSummedRows * kThreadsInRow;

  static void run(const Arguments& arguments) {
    const AttentionArguments& call = arguments.attention;
    for_each_place<Config>(call.order, call.queries, blockIdx.x,
                           [&](const TilePlace& place) { run_tile(arguments, place); });
  }

 private:
  static void run_tile(const Arguments& arguments, const TilePlace& place) {
    const AttentionArguments& call = arguments.attention;
    const SequenceTokens queries(call.queries, place.batch);
    const int token = place.tile * kSummedRows + threadIdx.x / kThreadsInRow;
    const int column = threadIdx.x % kThreadsInRow * kSummedColumns;
    if (token >= queries.length) return;
    Pack<float, kSummedColumns> sums;
    sums.load(queries.row<const float>(arguments.grad_q_sums, place.first_head, token) +
              column / kSummedColumns * arguments.grad_q_sums.stride);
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
