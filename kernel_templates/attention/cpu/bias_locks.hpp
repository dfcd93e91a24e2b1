#pragma once

// The striped locks of BiasGradient, which lie in `split_lse`. The library includes this file too.
namespace structjit::kernels {

/// Each has a cache line.
struct BiasLock {
  int is_held;
  int padding[15];
};

inline constexpr int kBiasLocks = 256;

}  // namespace structjit::kernels
