#pragma once

#include "kit/ptx/mma.hpp"

// Arithmetic on the two 16-bit elements of a word, from sm_80.
namespace structjit::kernels {

/// Two f16. ptxas folds a negation into the instruction that uses it.
struct HalfPair {
  u32 word;

  friend HalfPair operator-(HalfPair a) {
    asm("neg.f16x2 %0, %0;" : "+r"(a.word));
    return a;
  }
  friend HalfPair operator+(HalfPair a, HalfPair b) {
    asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a.word) : "r"(b.word));
    return a;
  }
  friend HalfPair operator-(HalfPair a, HalfPair b) { return a + -b; }
  friend HalfPair operator*(HalfPair a, HalfPair b) {
    asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a.word) : "r"(b.word));
    return a;
  }
  friend HalfPair multiply_add(HalfPair a, HalfPair b, HalfPair c) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a.word) : "r"(b.word), "r"(c.word));
    return a;
  }
};

/// Two bf16 times a power of two.
inline u32 scale_bfloats(u32 pair, float scale) {
  // sm_80 has no product but the fused one, and adding -0 changes nothing.
  asm("fma.rn.bf16x2 %0, %0, %1, %2;"
      : "+r"(pair)
      : "r"(pack_pair<BFloat>(scale, scale)), "r"(0x80008000));
  return pair;
}

/// The larger magnitude in each half, with any sign. A NaN loses to a number.
template <class T>
u32 larger_magnitudes(u32 a, u32 b) {
#if __CUDA_ARCH__ >= 860
#define STRUCTJIT_MAX(type, a) asm("max.xorsign.abs." type "x2 %0, %0, %1;" : "+r"(a) : "r"(b))
#else
#define STRUCTJIT_MAX(type, a)                                                     \
  asm("{ .reg .b32 x, y;\nabs." type "x2 x, %0;\nabs." type "x2 y, %1;\nmax." type \
      "x2 %0, x, y; }"                                                             \
      : "+r"(a)                                                                    \
      : "r"(b))
#endif
  STRUCTJIT_WITH_PTX_TYPE(T, STRUCTJIT_MAX, a)
#undef STRUCTJIT_MAX
  return a;
}

}  // namespace structjit::kernels
