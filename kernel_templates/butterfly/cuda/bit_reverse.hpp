#pragma once

#include "butterfly/bit_reverse.hpp"
#include "kit/cuda/entry.hpp"

namespace structjit::kernels {

template <class Config>
struct BitReverse {
  using Arguments = BitReverseArguments;
  static constexpr int kThreads = kBitReverseBlockGroups;

  static void run(const Arguments& arguments) {
    const i64 group = i64{blockIdx.x} * kThreads + threadIdx.x;
    if (group >= arguments.groups) return;
    reverse_group<typename Config::Data>(arguments, group, [](u32 bits) { return __brev(bits); });
  }
};

}  // namespace structjit::kernels
