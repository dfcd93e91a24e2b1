#pragma once

#include "kit/basics.hpp"

// Hardware barriers, for a cluster and for some of a block's warps.
namespace structjit::kernels {

inline void cluster_sync() {
  asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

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

}  // namespace structjit::kernels
