#pragma once

// What templates would otherwise take from the standard library.
namespace structjit::kernels {

using i64 = long long;
using u64 = unsigned long long;
using u32 = unsigned;
using u16 = unsigned short;
using u8 = unsigned char;

template <bool kCondition, class IfTrue, class IfFalse>
struct Choose {
  using Type = IfTrue;
};
template <class IfTrue, class IfFalse>
struct Choose<false, IfTrue, IfFalse> {
  using Type = IfFalse;
};
template <bool kCondition, class IfTrue, class IfFalse>
using Conditional = typename Choose<kCondition, IfTrue, IfFalse>::Type;

template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;

template <class T>
constexpr T smallest(T a, T b) {
  return b < a ? b : a;
}

template <class T>
constexpr T largest(T a, T b) {
  return a < b ? b : a;
}

template <class T>
constexpr T clamp(T value, T low, T high) {
  return smallest(largest(value, low), high);
}

constexpr int log2_of(i64 power_of_two) {
  return power_of_two > 1 ? 1 + log2_of(power_of_two / 2) : 0;
}

/// Moves the bits of `value` from `low` upward by `count` places.
constexpr int insert_zero_bits(int value, int low, int count) {
  return (value >> low << (low + count)) | (value & ((1 << low) - 1));
}

constexpr int remove_bit(int value, int bit) {
  return (value >> (bit + 1) << bit) | (value & ((1 << bit) - 1));
}

}  // namespace structjit::kernels
