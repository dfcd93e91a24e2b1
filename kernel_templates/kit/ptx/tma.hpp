#pragma once

#include "kit/arguments.hpp"
#include "kit/ptx/barrier.hpp"
#include "kit/ptx/warp.hpp"

// TMA, on sm_90: one thread starts the copy of a box to shared memory. Elements out of bounds
// arrive as zeros, and count among the mbarrier's transaction bytes.
namespace structjit::kernels {

inline void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

inline void tma_load(u32 to, const TensorMap& map, int line, int index, Mbarrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
      "l"(&map), "r"(index), "r"(line), "r"(barrier.address)
      : "memory");
}

/// For a tensor with two more axes, `inner` and `outer`.
inline void tma_load(u32 to, const TensorMap& map, int outer, int inner, int line, int index,
                     Mbarrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
      "l"(&map), "r"(index), "r"(line), "r"(inner), "r"(outer), "r"(barrier.address)
      : "memory");
}

/// To the same place, and the same barrier, in each of the cluster's `kBlocks` blocks.
template <int kBlocks>
void tma_load_multicast(u32 to, const TensorMap& map, int line, int index, Mbarrier barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(index), "r"(line), "r"(barrier.address), "h"(u16{(1 << kBlocks) - 1})
      : "memory");
}

/// Adds floats in shared memory to those in global memory, each atomically.
inline void bulk_reduce_add(float* to, u32 from, int bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(to),
      "r"(from), "r"(bytes)
      : "memory");
}

/// After this, the shared memory that the thread's bulk reductions read may be used again.
inline void bulk_commit_and_wait_read() {
  asm volatile("cp.async.bulk.commit_group;\ncp.async.bulk.wait_group.read 0;" ::: "memory");
}

/// Lets the async proxy (TMA and wgmma) see what this thread has written to shared memory.
inline void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

}  // namespace structjit::kernels
