#pragma once

#include "kit/cuda/entry.hpp"
#include "ldr/arguments.hpp"

namespace structjit::kernels::ldr {

/// A block, whose threads take adjacent items.
struct Team {
  static constexpr int kSize = kTeamThreads;

  template <int kMost, class Body>
  static void each(i64 count, const Body& body) {
    static_assert(kMost % kSize == 0);
#pragma unroll
    for (int slot = 0; slot < kMost / kSize; ++slot) {
      const int item = slot * kSize + threadIdx.x % kSize;
      if (item < count) body(slot, item);
    }
  }

  template <int kMost, class Body>
  static void each_repeatedly(i64 count, int rounds, const Body& body) {
    each<kMost>(count, [&](int slot, int item) {
#pragma unroll 8
      for (int round = 0; round < rounds; ++round) body(slot, item, round);
    });
  }

  static void synchronize() { __syncthreads(); }
};

template <class Config>
struct OnTeam {
  using Step = typename Config::Step;
  using Arguments = typename Step::Arguments;
  static constexpr int kThreads = Team::kSize;

  static void run(const Arguments& arguments) {
    __shared__ typename Step::Memory memory;
    Step::run(arguments, blockIdx.x, memory);
  }
};

}  // namespace structjit::kernels::ldr
