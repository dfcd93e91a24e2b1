#pragma once

#include "attention/tile.hpp"
#include "common/cuda/entry.hpp"
#include "common/cuda/pack.hpp"
#include "common/cuda/warp.hpp"

namespace structjit::kernels {

/// The first kernel of the backward pass. A block finds the RowTerms of `kTermsRows` queries of one
/// head, and a few adjacent lanes share each.
template <class Config>
struct AttentionTerms {
  using Arguments = AttentionArguments;
  using Data = typename Config::Data;
  static constexpr int kThreads = kRowKernelThreads;
  static constexpr int kSharers = kThreads / kTermsRows;
  static constexpr int kPack = 16 / sizeof(Data);

  static void run(const Arguments& arguments) {
    const Tile tile = Tile::of_queries(arguments, TilePlace(arguments.order, blockIdx.x));
    const SequenceTokens& queries = tile.queries;
    const int head = tile.first_head;
    const int token = tile.tokens.begin + threadIdx.x / kSharers;
    const int sharer = threadIdx.x % kSharers;
    float delta = 0;
    if (token < tile.tokens.end) {
      delta = dot(queries.row<const Data>(arguments.out, head, token),
                  queries.row<const Data>(arguments.grad_out, head, token), sharer * kPack);
    }
#pragma unroll
    for (int mask = 1; mask < kSharers; mask *= 2) delta += shuffle_xor(delta, mask);
    if (sharer != 0 || token >= tile.tokens.end) return;

    if (arguments.grad_lse.data != nullptr)
      delta -= *queries.row<const float>(arguments.grad_lse, head, token);
    *queries.row<RowTerms>(arguments.terms, head, token) = {
        *queries.row<const float>(arguments.lse, head, token) * kLog2OfE, delta};
  }

  /// One lane's share.
  static float dot(const Data* a, const Data* b, int own_index) {
    float sum = 0;
#pragma unroll
    for (int first = 0; first < Config::kHeadDim; first += kSharers * kPack) {
      Pack<Data, kPack> left;
      Pack<Data, kPack> right;
      if (first + own_index < Config::kHeadDim) {
        left.load(a + first + own_index);
        right.load(b + first + own_index);
      }
#pragma unroll
      for (int i = 0; i < kPack; ++i) sum = fmaf(widen(left.get(i)), widen(right.get(i)), sum);
    }
    return sum;
  }
};

}  // namespace structjit::kernels
