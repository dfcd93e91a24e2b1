#pragma once

#include "kit/ptx/memory.hpp"

// cp.async: each thread copies up to 16 bytes from global to shared memory. Before sm_80 a plain
// load and store stand in for it.
namespace structjit::kernels {

/// Writes zeros, and reads nothing, unless `present`.
inline void cp_async_16(u32 to, const void* from, bool present) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(to), "l"(from), "r"(present ? 16 : 0)
               : "memory");
#else
  *shared_pointer<uint4>(to) = present ? *static_cast<const uint4*>(from) : uint4{};
#endif
}

/// The same for 8 bytes.
inline void cp_async_8(u32 to, const void* from, bool present) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;"
               :
               : "r"(to), "l"(from), "r"(present ? 8 : 0)
               : "memory");
#else
  *shared_pointer<uint2>(to) = present ? *static_cast<const uint2*>(from) : uint2{};
#endif
}

/// The same for one element of 4, 8 or 16 bytes, from sm_80.
template <class T>
void cp_async_element(u32 to, const T* from, bool present) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
               :
               : "r"(to), "l"(from), "n"(sizeof(T)), "r"(present ? int{sizeof(T)} : 0)
               : "memory");
}

/// Closes a commit group of this thread's copies.
inline void cp_async_commit() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits for all of this thread's commit groups but the last `kPending`. Other threads see the data
/// after a barrier.
template <int kPending>
void cp_async_wait() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

}  // namespace structjit::kernels
