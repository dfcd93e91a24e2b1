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

/// A counter by which blocks hand each other plain memory, with barriers on both sides.
inline void increment_releasing(u32* counter) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" : : "l"(counter) : "memory");
}

inline u32 load_acquiring(const u32* counter) {
  u32 value;
  asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
  return value;
}

/// Unlike a branch, this lets the work for one store overlap that for the next.
inline void store_if(bool condition, void* to, const uint4& value) {
  asm volatile(
      "{ .reg .pred stores;\n"
      "setp.ne.u32 stores, %0, 0;\n"
      "@stores st.global.v4.u32 [%1], {%2, %3, %4, %5}; }" ::"r"(u32{condition}),
      "l"(to), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
      : "memory");
}

inline void store_if(bool condition, float* to, float value) {
  asm volatile(
      "{ .reg .pred stores;\n"
      "setp.ne.u32 stores, %0, 0;\n"
      "@stores st.global.f32 [%1], %2; }" ::"r"(u32{condition}),
      "l"(to), "f"(value)
      : "memory");
}

/// One addition, which the compiler cannot rewrite in terms of the first address.
template <class T>
void advance_pointer(T*& pointer, i64 bytes) {
  asm("add.s64 %0, %0, %1;" : "+l"(pointer) : "l"(bytes));
}

// cp.async: each thread copies up to 16 bytes from global to shared memory. Before sm_80 a plain
// load and store stand in for it.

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
