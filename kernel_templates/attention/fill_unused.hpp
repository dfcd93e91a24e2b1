#pragma once

#include "attention/arguments.hpp"
#include "kit/numbers.hpp"

#ifdef __CUDACC__
#include "kit/cuda/entry.hpp"
#else
#include "kit/cpu/entry.hpp"
#endif

namespace structjit::kernels {

/// Whatever the offsets hold, the sequences cover every token between the first and the last one.
/// So this, run before the other kernels, leaves nothing unwritten.
template <class Config>
struct FillUnused {
  using Arguments = FillUnusedArguments;

#ifdef __CUDACC__
  static constexpr int kThreads = kRowKernelThreads;
  static void run(const Arguments& arguments) { fill(arguments, blockIdx.x, threadIdx.x); }
#else
  static constexpr int kThreads = 1;
  static void run(const Arguments& arguments, i64 block) { fill(arguments, block, 0); }
#endif

 private:
  static void fill(const Arguments& arguments, i64 block, int thread) {
    for (const auto& [tensor, axis, heads, width, is_lse] : arguments.parts) {
      if (tensor.data == nullptr) continue;
      const int first_used = axis.offsets.data[0];
      const int end_used = axis.offsets.data[arguments.batch * axis.offsets.stride];
      const i64 end = smallest<i64>((block + 1) * Arguments::kTokens, axis.extent);
      for (i64 token = block * Arguments::kTokens; token < end; ++token) {
        if (first_used <= token && token < end_used) continue;
        for (i64 i = thread; i < i64{heads} * width; i += kThreads) {
          const i64 offset = token * tensor.token_stride + i / width * tensor.head_stride +
                             i % width * tensor.stride;
          write_element<typename Config::Data>(tensor.data, offset, is_lse,
                                               is_lse ? -infinity() : 0);
        }
      }
    }
  }
};

}  // namespace structjit::kernels
