#pragma once

#include "kit/ptx/mma.hpp"

// Arithmetic on the two 16-bit elements of a word, from sm_80.
namespace structjit::kernels {

/// Two f16. ptxas folds a negation into the instruction that uses it.
struct HalfPair {
  u32 word;

  friend HalfPair operator-(HalfPair a) {
    asm("neg.f16x2 %0, %1;" : "=r"(a.word) : "r"(a.word));
    return a;
  }
  friend HalfPair operator+(HalfPair a, HalfPair b) {
    asm("add.rn.f16x2 %0, %1, %2;" : "=r"(a.word) : "r"(a.word), "r"(b.word));
    return a;
  }
  friend HalfPair operator-(HalfPair a, HalfPair b) { return a + -b; }
  friend HalfPair operator*(HalfPair a, HalfPair b) {
    asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(a.word) : "r"(a.word), "r"(b.word));
    return a;
  }
  friend HalfPair multiply_add(HalfPair a, HalfPair b, HalfPair c) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(a.word) : "r"(a.word), "r"(b.word), "r"(c.word));
    return a;
  }
};

/// Element 0 or 1 of a word.
template <class T>
float widen_half_of(u32 pair, int half) {
  if constexpr (kSame<T, BFloat>)
    return __uint_as_float(half == 0 ? pair << 16 : pair & 0xffff0000);
  return float_from_half(pair >> 16 * half);
}

inline u32 multiply_add_bfloats(u32 a, u32 b, u32 c) {
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(c) : "r"(a), "r"(b), "r"(c));
  return c;
}

/// Two bf16 times a power of two. sm_80 has no product but the fused one, and adding -0 changes
/// nothing.
inline u32 scale_bfloats(u32 pair, float scale) {
  return multiply_add_bfloats(pair, pack_pair<BFloat>(scale, scale), 0x80008000);
}

/// In each half, the largest of `peaks` and the magnitudes of the other two, all f16. It keeps a
/// NaN.
inline u32 largest_magnitudes(u32 peaks, u32 a, u32 b) {
  asm("{ .reg .b32 a, b;\nabs.f16x2 a, %1;\nabs.f16x2 b, %2;\n"
      "max.NaN.f16x2 a, a, b;\nmax.NaN.f16x2 %0, %0, a; }"
      : "+r"(peaks)
      : "r"(a), "r"(b));
  return peaks;
}

}  // namespace structjit::kernels
