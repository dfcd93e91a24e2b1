#pragma once

#include "butterfly/diag_mult.hpp"
#include "kit/cuda/entry.hpp"

namespace structjit::kernels {

template <class Config>
struct DiagMult {
  using Arguments = DiagMultArguments;
  static constexpr int kThreads = kDiagMultThreads;

  static void run(const Arguments& arguments) {
    using Data = typename Config::Data;
    constexpr int kEach = kDiagMultBlockElements / kThreads;
    const u64 size = arguments.output.size;
    i64 rows[kEach];
    i64 positions[kEach];
    Wide<Data> products[kEach];
    // All the loads come before the first store, so that they are in flight together.
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const u64 element = u64{blockIdx.x} * kDiagMultBlockElements + i * kThreads + threadIdx.x;
      rows[i] = element / size;
      positions[i] = element - rows[i] * size;
    }
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      products[i] =
          shifted_product<Data>(arguments, smallest(rows[i], arguments.rows - 1), positions[i]);
    }
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (rows[i] < arguments.rows)
        write_product<Data>(arguments, rows[i], positions[i], products[i]);
    }
  }
};

}  // namespace structjit::kernels
