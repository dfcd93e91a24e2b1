#pragma once

#include "kit/basics.hpp"

// Hardware barriers, for a cluster and for some of a block's warps.
namespace structjit::kernels {

inline void synchronize_cluster() {
  asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

/// One of a block's numbered barriers, for `kThreads` of its threads. __syncthreads has number 0.
template <int kThreads>
struct NumberedBarrier {
  int number;

  void arrive() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(number), "n"(kThreads) : "memory");
  }
  void arrive_and_wait() const {
    asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(kThreads) : "memory");
  }
};

}  // namespace structjit::kernels
