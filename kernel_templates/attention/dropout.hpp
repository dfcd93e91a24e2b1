#pragma once

#include "attention/arguments.hpp"

// Which weights dropout keeps. It is a function of the seed and the position alone, so any tile
// shape, either pass and the host all find the same. The library includes this file too.
//
// Each query and each key has an odd hash, and their product decides (multiply-shift hashing). So
// a score costs one multiplication, whichever of the two a kernel holds as its rows.
namespace structjit::kernels {

class TokenHash {
 public:
  TokenHash() = default;

  static constexpr TokenHash of_keys(i64 seed) { return TokenHash(mix(static_cast<u64>(seed))); }
  static constexpr TokenHash of_queries(i64 seed, i64 sequence, int head) {
    const u64 stream = static_cast<u64>(sequence) << 32 | static_cast<u32>(head);
    return TokenHash(mix(mix(static_cast<u64>(seed)) + (stream + 1) * kGolden));
  }

  /// One step of wyrand, in 32 bits.
  constexpr u32 operator()(int token) const {
    const u32 state = offset_ + static_cast<u32>(token) * static_cast<u32>(kGolden >> 32);
    const u64 product = u64{state} * (state ^ key_);
    return (static_cast<u32>(product >> 32) ^ static_cast<u32>(product)) | 1;
  }

 private:
  static constexpr u64 kGolden = 0x9e3779b97f4a7c15;

  constexpr explicit TokenHash(u64 bits)
      : offset_(static_cast<u32>(bits)), key_(static_cast<u32>(bits >> 32)) {}

  /// SplitMix64.
  static constexpr u64 mix(u64 bits) {
    bits += kGolden;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
  }

  u32 offset_;
  u32 key_;
};

/// On the CPU, either hash may be a Vector.
constexpr auto is_kept(const Dropout& dropout, auto query_hash, auto key_hash) {
  return query_hash * key_hash > dropout.threshold;
}

}  // namespace structjit::kernels
