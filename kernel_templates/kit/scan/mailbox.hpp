#pragma once

#include "kit/numbers.hpp"
#include "kit/ptx/memory.hpp"

namespace structjit::kernels {

/// Carries floating-point data, once, from one block to others in the same launch: the tile status
/// of a decoupled look-back.
///
/// It starts with every bit set, and no word that is posted looks like that. So each word shows by
/// itself that it has arrived, and neither side needs a status flag or a fence.
template <class T>
class alignas(16) Mailbox {
 public:
  void post(const T& message) {
    u64 words[kWords]{};
    memcpy(words, &message, sizeof(T));
#pragma unroll
    for (u64& word : words) word = word == kEmpty ? kOtherNan : word;
#pragma unroll
    for (int i = 0; i < kWords; i += 2) store_relaxed(words_ + i, words[i], words[i + 1]);
  }

  /// Returns false, and garbage, if the message has not arrived. Before waiting for it, make sure
  /// that the block that posts it is running: see take_ticket.
  bool peek(T& message) const {
    u64 words[kWords];
    bool arrived = true;
#pragma unroll
    for (int i = 0; i < kWords; i += 2) {
      load_relaxed(words_ + i, words[i], words[i + 1]);
      arrived &= words[i] != kEmpty && words[i + 1] != kEmpty;
    }
    memcpy(&message, words, sizeof(T));
    return arrived;
  }

 private:
  static constexpr int kWords = (sizeof(T) + 15) / 16 * 2;
  static constexpr u64 kEmpty = ~u64{0};
  static constexpr u64 kOtherNan = 0x7fffffff7fffffff;  // As one double, and as two floats.

  u64 words_[kWords];
};

/// A dynamic tile index: it numbers blocks from 0 in the order they start, which blockIdx does not
/// promise. So a block can wait for a lower number without deadlock. `counter` starts with every
/// bit set.
inline u32 take_ticket(u32* counter) {
  __shared__ u32 ticket;
  if (threadIdx.x == 0) ticket = atomicAdd(counter, 1) + 1;
  __syncthreads();
  return ticket;
}

}  // namespace structjit::kernels
