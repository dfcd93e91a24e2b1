#pragma once

#include "kit/basics.hpp"

namespace structjit::kernels {

/// The most blocks of `threads` that are resident on one multiprocessor.
constexpr int most_resident_blocks(int threads) {
  const int warps = (threads + 31) / 32;
#if __CUDA_ARCH__ < 800
  return smallest(32 / warps, 16);
#elif __CUDA_ARCH__ == 800 || __CUDA_ARCH__ / 100 == 9 || __CUDA_ARCH__ / 100 == 10
  return smallest(64 / warps, 32);
#else
  return smallest(48 / warps, __CUDA_ARCH__ < 890 ? 16 : 24);
#endif
}

/// How many blocks must fit on a multiprocessor, which caps their registers. 0 is no demand.
/// ptxas would drop a demand for more than can be resident.
template <class Body>
inline constexpr int kOccupancyOf = 0;
template <class Body>
  requires requires { Body::kOccupancy; }
inline constexpr int kOccupancyOf<Body> =
    smallest<int>(Body::kOccupancy, most_resident_blocks(Body::kThreads));

template <class Config>
inline constexpr int kClusterOf = 1;
template <class Config>
  requires requires { Config::kCluster; }
inline constexpr int kClusterOf<Config> = Config::kCluster;

}  // namespace structjit::kernels

/// Defines an entry point. `Body` supplies `Arguments`, `kThreads`, `run` and perhaps `kOccupancy`.
#define STRUCTJIT_KERNEL(name, Body)                                               \
  extern "C" __global__ void __launch_bounds__(Body::kThreads, kOccupancyOf<Body>) \
      name(const __grid_constant__ Body::Arguments arguments) {                    \
    Body::run(arguments);                                                          \
  }

/// The same for blocks that run in clusters of `Body::kCluster`, on sm_90. The grid is a multiple.
#define STRUCTJIT_CLUSTER_KERNEL(name, Body)                                                     \
  extern "C" __global__ void __launch_bounds__(Body::kThreads, kOccupancyOf<Body>)               \
      __cluster_dims__(Body::kCluster) name(const __grid_constant__ Body::Arguments arguments) { \
    Body::run(arguments);                                                                        \
  }
