#pragma once

#include "attention/cuda/softmax.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/cuda/pack.hpp"
#include "kit/ptx/warp.hpp"

namespace structjit::kernels {

/// FlashAttention's backward preprocess, which finds each query's LSE and delta. A dQ kernel does
/// so on its way. Without one, this runs first, and a block takes `kPreprocessRows` queries of one
/// head.
template <class Config>
struct BackwardPreprocess {
  using Arguments = AttentionArguments;
  using Data = typename Config::Data;
  static constexpr int kThreads = kRowKernelThreads;
  static constexpr int kSharers = 4;
  static constexpr int kPack = 16 / sizeof(Data);
  static_assert(kThreads == kPreprocessRows * kSharers);

  static void run(const Arguments& arguments) {
    for_each_place<Config>(arguments.order, arguments.queries, blockIdx.x,
                           [&](const TilePlace& place) {
                             const int rows[] = {static_cast<int>(threadIdx.x / kSharers)};
                             LseDelta lse_delta[1];
                             find(arguments, Tile::of_queries(arguments, place), rows, lse_delta);
                           });
  }

  /// A whole warp calls this, and each quad shares rows, as in an accumulator fragment. The results
  /// are also written to `arguments.lse_delta`. Those of padding are 0.
  template <int kCount>
  static void find(const Arguments& arguments, const Tile& tile, const int (&rows)[kCount],
                   LseDelta (&lse_delta)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) lse_delta[i] = own_share(arguments, tile, tile.row(rows[i]));
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
#pragma unroll
      for (int mask = 1; mask < kSharers; mask *= 2)
        lse_delta[i].delta += shuffle_xor(lse_delta[i].delta, mask);
      const auto [head, token] = tile.row(rows[i]);
      if (sharer() == 0 && token < tile.tokens.end)
        *tile.queries.row<LseDelta>(arguments.lse_delta, head, token) = lse_delta[i];
    }
  }

 private:
  static int sharer() { return threadIdx.x % kSharers; }

  /// Loads are predicated rather than branched around, so that those of several rows overlap.
  static LseDelta own_share(const Arguments& arguments, const Tile& tile, TileRow row) {
    const bool exists = row.token < tile.tokens.end;
    const auto number_in = [&](const HeadTensor& tensor, bool wanted) {
      return exists && wanted ? *tile.queries.row<const float>(tensor, row.head, row.token) : 0;
    };
    const Data* out = tile.queries.row<const Data>(arguments.out, row.head, row.token);
    const Data* grad_out = tile.queries.row<const Data>(arguments.grad_out, row.head, row.token);
    const float lse = number_in(arguments.lse, true);
    const float grad_lse =
        number_in(arguments.grad_lse, sharer() == 0 && arguments.grad_lse.data != nullptr);
    float sum = 0;
#pragma unroll
    for (int first = 0; first < Config::kValueDim; first += kSharers * kPack) {
      const int index = first + sharer() * kPack;
      Pack<Data, kPack> left;
      Pack<Data, kPack> right;
      if (exists && index < Config::kValueDim) {
        left.load(out + index);
        right.load(grad_out + index);
      }
#pragma unroll
      for (int i = 0; i < kPack; ++i) sum = fmaf(widen(left.get(i)), widen(right.get(i)), sum);
    }
    // Every caller must get the same bits, so this product may not fuse with what follows.
    return {__fmul_rn(usable_lse(lse), kLseUnit<Data>), sum - grad_lse};
  }
};

}  // namespace structjit::kernels
