#pragma once

#include "kit/numbers.hpp"

namespace structjit::kernels {

/// Redistributes a block's values among its threads, through buffers of their size at the start of
/// dynamic shared memory.
///
/// The values are numbered, and each thread holds 2^kRadixBits of them. In the layout `low`, they
/// are those whose numbers differ in the bits from `low` up; the thread's index fills the other
/// bits.
template <class Value, int kRadixBits, int kThreads>
class Exchange {
 public:
  static constexpr int kHeld = 1 << kRadixBits;

  using Part = Conditional<sizeof(Value) >= 16, uint4, Conditional<sizeof(Value) == 8, uint2, u32>>;
  static constexpr int kParts = sizeof(Value) / sizeof(Part);
  struct Parts {
    Part at[kParts];
  };

  /// A thread writes only the places that it read in the last move through the same `buffer`, so
  /// one barrier is enough.
  static void move(Value (&values)[kHeld], int from, int to, int buffer = 0) {
    if (from == to) return;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const auto parts = bit_cast<Parts>(values[i]);
#pragma unroll
      for (int part = 0; part < kParts; ++part) *place(from, i, part, buffer) = parts.at[part];
    }
    wait(from, to);
    gather(values, [=](int i, int part) { return place(to, i, part, buffer); });
  }

  /// Reads again what the last move through `buffer` delivered.
  static void recall(Value (&values)[kHeld], int low, int buffer) {
    gather(values, [=](int i, int part) { return place(low, i, part, buffer); });
  }

  template <class PlaceOf>
  static void gather(Value (&values)[kHeld], const PlaceOf& place_of) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      Parts parts;
#pragma unroll
      for (int part = 0; part < kParts; ++part) parts.at[part] = *place_of(i, part);
      values[i] = bit_cast<Value>(parts);
    }
  }

  /// Needed between a move that ends in one layout and a move that starts in another.
  static void wait(int from, int to) {
    // In the layouts up to 5, a warp holds the same values.
    if (from > 5 || to > 5) {
      __syncthreads();
    } else {
      __syncwarp();
    }
  }

 private:
  /// The bits of a place that choose its banks.
  static constexpr int kBankMask = 128 / sizeof(Part) - 1;

  /// Folding higher bits into those keeps every layout free of bank conflicts.
  static constexpr int swizzle(int number) { return number ^ (number >> kRadixBits & kBankMask); }

  static Part* place(int low, int index, int part, int buffer) {
    extern __shared__ uint4 exchange_memory[];
    const int of_thread = swizzle(insert_zero_bits(threadIdx.x, low, kRadixBits));
    const int of_index = swizzle(index << low);
    // Above the banks the two have no bit in common, and a constant that is added costs nothing.
    return reinterpret_cast<Part*>(exchange_memory) + (of_thread ^ (of_index & kBankMask)) +
           ((of_index & ~kBankMask) + (buffer * kParts + part) * kThreads * kHeld);
  }
};

}  // namespace structjit::kernels
