#pragma once

/// Defines an entry point. `Body` supplies `Arguments`, `kThreads` and `run`.
#define STRUCTJIT_KERNEL(name, Body)                            \
  extern "C" __global__ void __launch_bounds__(Body::kThreads)  \
      name(const __grid_constant__ Body::Arguments arguments) { \
    Body::run(arguments);                                       \
  }
