#pragma once

#include "kit/basics.hpp"

// Conversions to and from the 16-bit and 8-bit types, and the hardware's approximate functions.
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

/// The lower two of a word's four, or the upper two. Nothing is rounded.
inline u32 halves_from_float8(u32 word, bool upper = false) {
  // ptxas folds this into the conversion, but not a shift.
  u16 pairs[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(pairs[0]), "=h"(pairs[1]) : "r"(word));
  const u16 pair = pairs[upper];
  u32 halves = 0;
#if __CUDA_ARCH__ >= 890
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
#else
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    // In a half's fields, E4M3's bits mean a 256th of their value.
    const int bits = pair >> 8 * i;
    const int size = bits & 0x7f;
    const float value =
        256 * float_from_half(size == 0x7f ? 0x7e00 : (bits & 0x80) << 8 | size << 7);
    halves |= u32{half_from_float(value)} << 16 * i;
  }
#endif
  return halves;
}

inline float float_from_float8(u8 bits) {
  return float_from_half(static_cast<u16>(halves_from_float8(bits)));
}

inline u8 float8_from_float(float value) {
#if __CUDA_ARCH__ >= 890
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
  return static_cast<u8>(pair);
#else
  const float size = fminf(fabsf(value), 448);
  const u32 wide = __float_as_uint(size) - ((127 - 7) << 23);
  // Floats from 2^14 on are 2^-9 apart, as the subnormals are, so the addition rounds.
  const u32 finite = size < 0x1p-6F ? __float_as_uint(size + 0x1p14F) & 0xf
                                    : (wide + 0x7ffff + ((wide >> 20) & 1)) >> 20;
  return isnan(value) ? 0x7f : finite | ((__float_as_uint(value) >> 24) & 0x80);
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

inline float reciprocal_approx(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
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
