#pragma once

#include "kit/numbers.hpp"

// mma.sync, and the instructions that load, round and store its fragments.
namespace structjit::kernels {

/// 16 by 16 elements of a 16-bit type, as the tensor cores take an operand from registers.
struct alignas(16) Square {
  u32 words[4];
};

/// Two rounded 16-bit elements in one word.
template <class T>
u32 pack_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 word;
  if constexpr (kSame<T, Half>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
#else
  return narrow<T>(low).bits | u32{narrow<T>(high).bits} << 16;
#endif
}

/// Four blocks of 8 by 8 from shared memory. Each lane gives the address of one of their 32 lines.
template <bool kTransposed>
Square load_square(u32 line_address) {
  Square square;
  auto& [a, b, c, d] = square.words;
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
  return square;
}

inline void stmatrix_x4(u32 line_address, const Square& square) {
  const auto& [a, b, c, d] = square.words;
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               :
               : "r"(line_address), "r"(a), "r"(b), "r"(c), "r"(d)
               : "memory");
}

/// Transposes the 8 by 8 elements of which each lane holds a pair.
inline u32 transpose_pairs(u32 word) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
  return word;
}

/// One instruction: 16 rows by 8 columns, over 16 of the depth.
template <class T>
void mma_m16n8k16(float* sums, const Square& left, const u32* right) {
#define STRUCTJIT_MMA(type)                                                             \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                            \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"            \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                      \
      : "r"(left.words[0]), "r"(left.words[1]), "r"(left.words[2]), "r"(left.words[3]), \
        "r"(right[0]), "r"(right[1]))
  static_assert(kIs16Bit<T>);
  if constexpr (kSame<T, Half>) {
    STRUCTJIT_MMA("f16");
  } else {
    STRUCTJIT_MMA("bf16");
  }
#undef STRUCTJIT_MMA
}

/// The same in float64, where a lane has two elements of A and one of B.
inline void mma_m16n8k4(double* sums, double upper, double lower, double column) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64"
      " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
      : "d"(upper), "d"(lower), "d"(column));
#else
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums[i]), "+d"(sums[i + 1])
        : "d"(i == 0 ? upper : lower), "d"(column));
  }
#endif
}

}  // namespace structjit::kernels
