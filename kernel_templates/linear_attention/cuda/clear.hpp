#pragma once

#include "kit/cuda/entry.hpp"
#include "kit/numbers.hpp"
#include "linear_attention/cuda/arguments.hpp"

namespace structjit::kernels::linear_attention {

/// Writes 0 for the tokens of a varlen batch that are in no sequence.
template <class Config>
struct Clear {
  using Arguments = ClearArguments;
  static constexpr int kThreads = kClearThreads;

  static void run(const Arguments& arguments) {
    const channelwise::Sequences& all = arguments.sequences;
    const i64 before = all.edge(0);
    const i64 used = largest<i64>(all.edge(all.count) - before, 0);
    for (i64 i = blockIdx.x; i < all.length - used; i += gridDim.x) {
#pragma unroll 1
      for (const auto& [tensor, heads, width] : arguments.results) {
        if (tensor.data == nullptr) continue;
#pragma unroll 1
        for (int own = threadIdx.x; own < heads * width; own += kThreads) {
          const i64 offset = tensor.offset(0, i < before ? i : i + used, own / width);
          write_element<typename Config::Data>(tensor.data, offset + own % width, tensor.wide, 0);
        }
      }
    }
  }
};

}  // namespace structjit::kernels::linear_attention
