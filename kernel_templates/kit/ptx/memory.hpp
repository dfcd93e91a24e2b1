#pragma once

#include "kit/basics.hpp"

// Shared-memory addresses, and the global-memory instructions that C++ cannot ask for.
namespace structjit::kernels {

inline u32 shared_address(const void* pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

template <class T>
T* shared_pointer(u32 address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

/// The address of the block's dynamic shared memory, aligned for any SmemTile.
inline u32 dynamic_shared() {
  extern __shared__ __align__(1024) char aligned_shared_memory[];
  return shared_address(aligned_shared_memory);
}

inline void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

/// Two words at a multiple of 16 bytes, relaxed at the scope of the GPU.
inline void store_relaxed(u64* to, u64 low, u64 high) {
  asm volatile("st.relaxed.gpu.global.v2.u64 [%0], {%1, %2};"
               :
               : "l"(to), "l"(low), "l"(high)
               : "memory");
}

inline void load_relaxed(const u64* from, u64& low, u64& high) {
  asm volatile("ld.relaxed.gpu.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(low), "=l"(high)
               : "l"(from)
               : "memory");
}

/// One addition, which the compiler cannot rewrite in terms of the first address.
template <class T>
void advance_pointer(T*& pointer, i64 bytes) {
  asm("add.s64 %0, %0, %1;" : "+l"(pointer) : "l"(bytes));
}

}  // namespace structjit::kernels
