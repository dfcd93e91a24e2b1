#pragma once

#include "kit/numbers.hpp"

// Shuffles for any type made of 32-bit words. Every thread of the warp must take part.
namespace structjit::kernels {

inline constexpr int kWarpThreads = 32;
inline constexpr u32 kWholeWarp = 0xffffffff;

inline u32 lane_index() { return threadIdx.x % kWarpThreads; }

template <class T, class Move>
T move_words(const T& value, const Move& move) {
  struct Words {
    u32 at[sizeof(T) / sizeof(u32)];
  };
  auto words = bit_cast<Words>(value);
#pragma unroll
  for (u32& word : words.at) word = move(word);
  return bit_cast<T>(words);
}

template <class T>
T shuffle_from(const T& value, int lane) {
  return move_words(value, [=](u32 word) { return __shfl_sync(kWholeWarp, word, lane); });
}

/// The first `distance` lanes keep their own value.
template <class T>
T shuffle_up(const T& value, int distance) {
  return move_words(value, [=](u32 word) { return __shfl_up_sync(kWholeWarp, word, distance); });
}

template <class T>
T shuffle_xor(const T& value, int mask) {
  return move_words(value, [=](u32 word) { return __shfl_xor_sync(kWholeWarp, word, mask); });
}

// These three need sm_80.
inline u32 warp_max(u32 value) {
  asm volatile("redux.sync.max.u32 %0, %0, 0xffffffff;" : "+r"(value));
  return value;
}

inline u32 warp_min(u32 value) {
  asm volatile("redux.sync.min.u32 %0, %0, 0xffffffff;" : "+r"(value));
  return value;
}

inline u32 warp_or(u32 bits) {
  asm volatile("redux.sync.or.b32 %0, %0, 0xffffffff;" : "+r"(bits));
  return bits;
}

/// The same in all lanes, and known to the compiler to be so.
inline int warp_index() { return shuffle_from<int>(threadIdx.x / kWarpThreads, 0); }

/// True in one lane of a converged warp. Unlike a test of the lane's number, it lets the compiler
/// keep a copy's operands in uniform registers.
inline bool elect_one() {
  u32 elected;
  asm volatile(
      "{ .reg .pred chosen;\n"
      "elect.sync _|chosen, 0xffffffff;\n"
      "selp.u32 %0, 1, 0, chosen; }"
      : "=r"(elected));
  return elected != 0;
}

}  // namespace structjit::kernels
