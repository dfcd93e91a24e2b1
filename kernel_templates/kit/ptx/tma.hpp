#pragma once

#include "kit/arguments.hpp"
#include "kit/ptx/mbarrier.hpp"
#include "kit/ptx/warp.hpp"

// One thread starts the copy of a box to shared memory, on sm_90. What lies outside the tensor
// arrives as zeros, and counts among the bytes that the barrier expects.
namespace structjit::kernels {

inline void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

inline void start_box(u32 to, const TensorMap& map, int line, int index, Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
      "l"(&map), "r"(index), "r"(line), "r"(barrier.address)
      : "memory");
}

/// For a tensor with two more axes, `inner` and `outer`.
inline void start_box(u32 to, const TensorMap& map, int outer, int inner, int line, int index,
                      Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
      "l"(&map), "r"(index), "r"(line), "r"(inner), "r"(outer), "r"(barrier.address)
      : "memory");
}

/// To the same place, and the same barrier, in each of the cluster's `kBlocks` blocks.
template <int kBlocks>
void start_box_to_cluster(u32 to, const TensorMap& map, int line, int index, Barrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(index), "r"(line), "r"(barrier.address), "h"(u16{(1 << kBlocks) - 1})
      : "memory");
}

/// Adds floats in shared memory to those in global memory, each atomically.
inline void start_adding(float* to, u32 from, int bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(to),
      "r"(from), "r"(bytes)
      : "memory");
}

/// After this, the shared memory that the thread's additions came from may be used again.
inline void wait_until_read() {
  asm volatile("cp.async.bulk.commit_group;\ncp.async.bulk.wait_group.read 0;" ::: "memory");
}

/// Lets TMA and wgmma see what this thread has written to shared memory.
inline void publish_to_async_units() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

}  // namespace structjit::kernels
