#pragma once

#include "kit/basics.hpp"

// Conversions to and from the 16-bit types, and the approximate functions of the hardware.
namespace structjit::kernels {

inline float float_from_half(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

inline u16 half_from_float(float value) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

inline float float_from_bfloat(u16 bits) { return __uint_as_float(u32{bits} << 16); }

inline u16 bfloat_from_float(float value) {
#if __CUDA_ARCH__ >= 800
  u16 bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  const u32 bits = __float_as_uint(value);
  return isnan(value) ? 0x7fff : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
#endif
}

// The compiler would turn each of these two, written in C++, into several instructions.
inline u32 min_u32(u32 a, u32 b) {
  asm("min.u32 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

inline const char* mad_wide(int index, int stride, const char* base) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(base) : "r"(index), "r"(stride));
  __builtin_assume(__isGlobal(base));
  return base;
}

inline float exp2_approx(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Unlike fmaxf, it keeps a NaN.
inline float max_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a > b || a != a ? a : b;
#endif
}

/// Good to 11 bits.
inline float tanh_approx(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

}  // namespace structjit::kernels
