#pragma once

#include "kit/cpu/access.hpp"

// AVX-512 BF16 adds two products of bfloat16 to each float lane, at the cost of one. Its operands
// are pairs of adjacent terms of the sum. They travel as the bits of floats, so that the code that
// moves and transposes floats serves them too.
namespace structjit::kernels {

template <int N>
Vector<float, N> pair_up(Vector<float, N> first, Vector<float, N> second) {
  using Bits = Vector<u32, N>;
  return bit_cast<Vector<float, N>>(bit_cast<Bits>(first) >> 16 | bit_cast<Bits>(second));
}

/// The same for any floats, which it rounds.
template <int N>
[[gnu::always_inline]] Vector<float, N> round_to_pairs(Vector<float, N> first,
                                                       Vector<float, N> second) {
#ifdef __AVX512BF16__
  const auto halves = bit_cast<Vector<u16, 2 * N>>(__builtin_ia32_cvtne2ps2bf16_512(second, first));
  return bit_cast<Vector<float, N>>(
      __builtin_shufflevector(halves, halves, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7,
                              23, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31));
#else
  static_assert(N == 0);
#endif
}

/// `count` strided elements, and then zeros.
template <int N>
[[gnu::always_inline]] Vector<float, N> load_pairs(const BFloat* first, i64 stride, i64 count) {
  if (stride == 1 && count >= 2 * N) return load_bytes<Vector<float, N>>(first);
  BFloat staged[2 * N];
  stage(staged, 1, 2 * N, first, stride, count, BFloat{});
  return load_bytes<Vector<float, N>>(staged);
}

/// `multiply_add`, of pairs if `kPairs`. Those count as 0 if they are subnormal, as does their sum.
template <bool kPairs, class Value>
[[gnu::always_inline]] Value add_terms(Value a, Value b, Value sum) {
#ifdef __AVX512BF16__
  if constexpr (kPairs) {
    using Elements = __bf16 __attribute__((vector_size(64)));
    return __builtin_ia32_dpbf16ps_512(sum, bit_cast<Elements>(a), bit_cast<Elements>(b));
  }
#else
  static_assert(!kPairs);
#endif
  return multiply_add(a, b, sum);
}

}  // namespace structjit::kernels
