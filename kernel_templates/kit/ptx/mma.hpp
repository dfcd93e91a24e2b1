#pragma once

#include "kit/numbers.hpp"

// mma.sync, and the instructions that load, round and store its fragments.
namespace structjit::kernels {

/// A lane's part of 16 by 16 elements of a 16-bit type: one A fragment, or two B fragments.
struct alignas(16) OperandFragment {
  u32 words[4];
};

/// Emits `INSTRUCTION(type, ...)` with PTX's name for T. That must be a literal, so TypeTraits
/// cannot hold it.
#define STRUCTJIT_WITH_PTX_TYPE(T, INSTRUCTION, ...)                       \
  if constexpr (kSame<T, Half>) {                                          \
    INSTRUCTION("f16", __VA_ARGS__);                                       \
  } else {                                                                 \
    static_assert(kSame<T, BFloat>, "the tensor cores take f16 and bf16"); \
    INSTRUCTION("bf16", __VA_ARGS__);                                      \
  }

/// Two rounded 16-bit elements in one word.
template <class T>
u32 pack_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
#define STRUCTJIT_CVT(type, word) \
  asm("cvt.rn." type "x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low))
  u32 word;
  STRUCTJIT_WITH_PTX_TYPE(T, STRUCTJIT_CVT, word)
#undef STRUCTJIT_CVT
  return word;
#else
  return narrow<T>(low).bits | u32{narrow<T>(high).bits} << 16;
#endif
}

/// Loads four 8 by 8 matrices from shared memory. Each lane gives the address of one of their 32
/// rows.
template <bool kTransposed>
OperandFragment ldmatrix_x4(u32 line_address) {
  OperandFragment fragment;
  auto& [a, b, c, d] = fragment.words;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                 : "r"(line_address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
                 : "r"(line_address)
                 : "memory");
  }
  return fragment;
}

template <bool kTransposed = false>
void stmatrix_x4(u32 line_address, const OperandFragment& fragment) {
  const auto& [a, b, c, d] = fragment.words;
  if constexpr (kTransposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                 :
                 : "r"(line_address), "r"(a), "r"(b), "r"(c), "r"(d)
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 :
                 : "r"(line_address), "r"(a), "r"(b), "r"(c), "r"(d)
                 : "memory");
  }
}

/// Transposes the 8 by 8 elements of which each lane holds a pair.
inline u32 movmatrix_trans(u32 word) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
  return word;
}

/// acc += A B, with M = 16, N = 8 and K = 16.
template <class T>
void mma_m16n8k16(float* acc, const OperandFragment& a, const u32* b) {
#define STRUCTJIT_MMA(type, acc)                                             \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])               \
      : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "r"(b[0]), "r"(b[1]))
  STRUCTJIT_WITH_PTX_TYPE(T, STRUCTJIT_MMA, acc)
#undef STRUCTJIT_MMA
}

/// The same in TF32, with K = 8. It reads the upper 19 bits of each float.
inline void mma_m16n8k8(float* acc, const u32* a, const u32* b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

/// The same in float64, with K = 4. A lane has two elements of A and one of B.
inline void mma_m16n8k4(double* acc, double upper, double lower, double column) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64"
      " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(acc[0]), "+d"(acc[1]), "+d"(acc[2]), "+d"(acc[3])
      : "d"(upper), "d"(lower), "d"(column));
#else
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(acc[i]), "+d"(acc[i + 1])
        : "d"(i == 0 ? upper : lower), "d"(column));
  }
#endif
}

}  // namespace structjit::kernels
