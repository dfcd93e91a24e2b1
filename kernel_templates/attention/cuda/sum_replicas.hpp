#pragma once

#include "attention/tile.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/cuda/pack.hpp"

namespace structjit::kernels {

/// A block takes `kCopyRows` keys of one head, and adds its replicas in order.
template <class Config>
struct SumReplicas {
  using Arguments = SumReplicasArguments;
  using Data = typename Config::Data;
  static constexpr int kThreads = kRowKernelThreads;
  static constexpr int kSharers = kThreads / kCopyRows;
  static constexpr int kPack = 16 / sizeof(Data);

  static void run(const Arguments& arguments) {
    for_each_place<Config>(arguments.order, arguments.keys, blockIdx.x,
                           [&](const TilePlace& place) {
                             sum<Config::kHeadDim>(arguments, place, 0);
                             sum<Config::kValueDim>(arguments, place, 1);
                           });
  }

 private:
  template <int kWidth>
  static void sum(const Arguments& arguments, const TilePlace& place, int which) {
    const SequenceTokens keys(arguments.keys, place.batch);
    const int token = place.tile * kCopyRows + threadIdx.x / kSharers;
    if (token >= keys.room || arguments.to[which].data == nullptr) return;
    for (int index = threadIdx.x % kSharers * kPack; index < kWidth; index += kSharers * kPack) {
      Pack<Data, kPack> pack;
      float sums[kPack] = {};
#pragma unroll 4
      for (int replica = 0; replica < arguments.replicas; ++replica) {
        const int head = place.first_head * arguments.replicas + replica;
        pack.load(keys.row<const Data>(arguments.from[which], head, token) + index);
#pragma unroll
        for (int i = 0; i < kPack; ++i) sums[i] += widen(pack.get(i));
      }
#pragma unroll
      for (int i = 0; i < kPack; ++i) pack.set(i, narrow<Data>(sums[i]));
      pack.store(keys.row<Data>(arguments.to[which], place.first_head, token) + index);
    }
  }
};

}  // namespace structjit::kernels
