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

/// Two bf16 times a power of two.
inline u32 scale_bfloats(u32 pair, float scale) {
  // sm_80 has no product but the fused one, and adding -0 changes nothing.
  asm("fma.rn.bf16x2 %0, %0, %1, %2;"
      : "+r"(pair)
      : "r"(pack_pair<BFloat>(scale, scale)), "r"(0x80008000));
  return pair;
}

/// In each half, the largest of `peaks` and the magnitudes of the other two. A NaN loses to a
/// number.
template <class T>
u32 largest_magnitudes(u32 peaks, u32 a, u32 b) {
#define STRUCTJIT_MAX(type, peaks)                           \
  asm("{ .reg .b32 a, b;\nabs." type "x2 a, %1;\nabs." type  \
      "x2 b, %2;\n"                                          \
      "max." type "x2 a, a, b;\nmax." type "x2 %0, %0, a; }" \
      : "+r"(peaks)                                          \
      : "r"(a), "r"(b))
  STRUCTJIT_WITH_PTX_TYPE(T, STRUCTJIT_MAX, peaks)
#undef STRUCTJIT_MAX
  return peaks;
}

}  // namespace structjit::kernels
