#pragma once

#include "kit/basics.hpp"

// Hardware barriers, for a cluster and for some of a block's warps.
namespace structjit::kernels {

inline void cluster_sync() {
  asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

/// The two halves of a cluster barrier that orders no writes, so it does not wait for those to
/// global memory.
inline void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
inline void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/// A named barrier, for `kThreads` of a block's threads. __syncthreads has number 0.
template <int kThreads>
struct NamedBarrier {
  int number;

  void arrive() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(number), "n"(kThreads) : "memory");
  }
  void arrive_and_wait() const {
    asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(kThreads) : "memory");
  }
};

// The mbarrier of sm_90, by which warps wait for each other and for TMA.

/// Eight bytes of shared memory. A phase ends when all its arrivals, and all the bytes that it was
/// told to expect, have come.
struct Mbarrier {
  static constexpr int kBytes = 8;

  u32 address;

  /// One thread does this, then fence_mbarrier_init, and then all synchronise.
  void initialise(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }

  /// Unlike a branch, this does not make the warp vote on who needs the address.
  void arrive_if(bool condition) const {
    asm volatile(
        "{ .reg .pred arrives;\n"
        "setp.ne.u32 arrives, %1, 0;\n"
        "@arrives mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(address),
        "r"(u32{condition})
        : "memory");
  }

  /// Arrives at the mbarrier with the same address in another block of the cluster.
  void arrive_remote(u32 block) const {
    asm volatile(
        "{ .reg .b32 twin;\n"
        "mapa.shared::cluster.u32 twin, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(address),
        "r"(block)
        : "memory");
  }

  void arrive_expect_tx(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  /// Waits for the end of the latest phase with this parity. The first phase is even, and an odd
  /// one counts as having ended before it.
  void wait(u32 parity) const {
    asm volatile(
        "{ .reg .pred ended;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

inline void fence_mbarrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/// Writes 4, 8 or 16 bytes to the shared memory of a block of the cluster. They count among the
/// transaction bytes of that block's mbarrier.
template <class Words>
void store_remote(u32 address, u32 block, const Words& value, Mbarrier barrier) {
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0
  // st.async came with CUDA 12.1. This has the same effect, but waits for the store.
#define STRUCTJIT_STORE_AND_COUNT(vector, words)  \
  "st.shared::cluster" vector ".b32 [to], " words \
  ";\nfence.acq_rel.cluster;\n"                   \
  "mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [counter], %3;"
#else
#define STRUCTJIT_STORE_AND_COUNT(vector, words)                                          \
  "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes" vector ".b32 [to], " words \
  ", [counter];"
#endif
#define STRUCTJIT_ST_ASYNC(vector, words, ...)                                       \
  asm volatile(                                                                      \
      "{ .reg .b32 to, counter;\n"                                                   \
      "mapa.shared::cluster.u32 to, %0, %2;\nmapa.shared::cluster.u32 counter, %1, " \
      "%2;\n" STRUCTJIT_STORE_AND_COUNT(vector, words) " }" ::"r"(address),          \
      "r"(barrier.address), "r"(block), "n"(int{sizeof(Words)}), __VA_ARGS__         \
      : "memory")
  if constexpr (sizeof(Words) == 16) {
    STRUCTJIT_ST_ASYNC(".v4", "{%4, %5, %6, %7}", "r"(value.x), "r"(value.y), "r"(value.z),
                       "r"(value.w));
  } else if constexpr (sizeof(Words) == 8) {
    STRUCTJIT_ST_ASYNC(".v2", "{%4, %5}", "r"(value.x), "r"(value.y));
  } else {
    STRUCTJIT_ST_ASYNC("", "%4", "r"(value));
  }
#undef STRUCTJIT_ST_ASYNC
#undef STRUCTJIT_STORE_AND_COUNT
}

}  // namespace structjit::kernels
