#pragma once

#include "kit/user/math.hpp"
#include "user_kernel/arguments.hpp"
#ifdef __CUDACC__
#include "kit/cuda/entry.hpp"
#include "kit/ptx/warp.hpp"
#else
#include "kit/cpu/entry.hpp"
#endif

// What a user's kernel is compiled against. `Config::call` passes the arguments on to its code.
namespace structjit::kernels {

template <class Config>
struct UserKernel {
  using Arguments = UserKernelArguments;
  static constexpr int kThreads = Config::kThreads;

#ifdef __CUDACC__
  static void run(const Arguments& arguments) { Config::call(arguments, blockIdx.x, threadIdx.x); }
#else
  static void run(const Arguments& arguments, i64 block) { Config::call(arguments, block, 0); }
#endif
};

/// A reference's code runs once for each item, and shares nothing with the others.
template <class Config>
struct UserReference {
  using Arguments = UserKernelArguments;
  static constexpr int kThreads = Arguments::kReferenceThreads;

#ifdef __CUDACC__
  static void run(const Arguments& arguments) {
    const i64 item = i64{blockIdx.x} * kThreads + threadIdx.x;
    if (item < arguments.blocks) Config::call(arguments, item, 0);
  }
#else
  static void run(const Arguments& arguments, i64 item) { Config::call(arguments, item, 0); }
#endif
};

}  // namespace structjit::kernels
