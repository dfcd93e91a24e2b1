#pragma once

#include "attention/tile.hpp"
#include "kit/cuda/entry.hpp"

namespace structjit::kernels {

/// Moves tensors of any strides to or from scratch. A block takes `kRows` tokens of one head.
template <class Config>
struct CopyRows {
  using Arguments = CopyRowsArguments;
  using Data = typename Config::Data;
  static constexpr int kThreads = kRowKernelThreads;
  static constexpr int kWidth = largest(Config::kHeadDim, Config::kValueDim);
  static constexpr int kRows = staged_rows(Config::kHeadDim, Config::kValueDim);
  static constexpr int kRounds = (kRows * kWidth + kThreads - 1) / kThreads;

  static void run(const Arguments& arguments) {
    int which = 0;
#pragma unroll
    for (int next = 1; next < Arguments::kMost; ++next)
      which += blockIdx.x >= arguments.first_blocks[next];
    const RowCopy& copy = arguments.copies[which];
    for_each_place<Config>(copy.order, copy.axis, blockIdx.x - arguments.first_blocks[which],
                           [&](const TilePlace& place) { run_tile(copy, place); });
  }

 private:
  static void run_tile(const RowCopy& copy, const TilePlace& place) {
    const SequenceTokens sequence(copy.axis, place.batch);

    Data values[kRounds] = {};
    const auto for_each_element = [&](HeadTensor tensor, int width, const auto& visit) {
      Data* rows = sequence.row<Data>(tensor, place.first_head, place.tile * kRows);
      const int count = smallest(sequence.length - place.tile * kRows, kRows);
#pragma unroll
      for (int round = 0; round < kRounds; ++round) {
        const u32 element = round * kThreads + threadIdx.x % kThreads;
        const int row = element / kWidth;
        const int index = element % kWidth;
        if (row < count && index < width)
          visit(values[round], rows[row * tensor.token_stride + index * tensor.stride]);
      }
    };
    // All the loads come before the first store, so that they are in flight together.
    for_each_element(copy.from, copy.from_width,
                     [](Data& value, const Data& element) { value = element; });
    for_each_element(copy.to, copy.to_width,
                     [](const Data& value, Data& element) { element = value; });
  }
};

/// Writes the results of the queries that are padding, which the other kernels pass over. A block
/// takes `kCopyRows` of one head.
template <class Config>
struct ClearPadding {
  using Arguments = AttentionArguments;
  using Data = typename Config::Data;
  static constexpr int kThreads = kRowKernelThreads;
  static constexpr int kSharers = kThreads / kCopyRows;
  static constexpr int kPacks =
      (Config::kBackward ? Config::kHeadDim : Config::kValueDim) * sizeof(Data) / sizeof(uint4);

  static void run(const Arguments& arguments) {
    for_each_place<Config>(arguments.order, arguments.queries, blockIdx.x,
                           [&](const TilePlace& place) { run_tile(arguments, place); });
  }

 private:
  static void run_tile(const Arguments& arguments, const TilePlace& place) {
    const SequenceTokens queries(arguments.queries, place.batch);
    const int token = place.tile * kCopyRows + threadIdx.x / kSharers;
    if (token < queries.length || token >= queries.room) return;
    Data* row = queries.row<Data>(Config::kBackward ? arguments.grad_q : arguments.out,
                                  place.first_head, token);
    for (int pack = threadIdx.x % kSharers; pack < kPacks; pack += kSharers)
      reinterpret_cast<uint4*>(row)[pack] = {};
    if (!Config::kBackward && arguments.lse.data != nullptr && threadIdx.x % kSharers == 0)
      store_lse<Config>(queries, arguments.lse, place.first_head, token, -infinity(), -infinity());
  }
};

}  // namespace structjit::kernels
