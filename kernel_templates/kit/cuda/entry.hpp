#pragma once

namespace structjit::kernels {

/// How many blocks must fit on a multiprocessor, which caps their registers. 0 is no demand.
template <class Body>
inline constexpr int kOccupancyOf = 0;
template <class Body>
  requires requires { Body::kOccupancy; }
inline constexpr int kOccupancyOf<Body> = Body::kOccupancy;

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
