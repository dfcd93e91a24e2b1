#pragma once

#include "kit/numbers.hpp"

namespace structjit::kernels {

/// N adjacent elements that move in as few instructions as possible. Their address must be a
/// multiple of their size, or of 16 bytes if that is less. A single element needs only its own.
///
/// 16-bit elements stay packed in words until they are asked for: unpacking waits for the load, and
/// would hold back the loads behind it.
template <class T, int N>
class Pack {
 public:
  void load(const T* address) {
    if constexpr (N > 1) {
#pragma unroll
      for (int i = 0; i < kTransfers; ++i) {
        const Transfer transfer = reinterpret_cast<const Transfer*>(address)[i];
        memcpy(words_ + i * sizeof(Transfer) / sizeof(Word), &transfer, sizeof(Transfer));
      }
    } else if constexpr (kIs16Bit<T>) {
      words_[0] = address->bits;
    } else {
      words_[0] = *address;
    }
  }

  void store(T* address) const {
    if constexpr (N > 1) {
#pragma unroll
      for (int i = 0; i < kTransfers; ++i) {
        Transfer transfer;
        memcpy(&transfer, words_ + i * sizeof(Transfer) / sizeof(Word), sizeof(Transfer));
        __stwb(reinterpret_cast<Transfer*>(address) + i, transfer);
      }
    } else {
      *address = get(0);
    }
  }

  T get(int index) const {
    if constexpr (kIs16Bit<T>) {
      return {static_cast<u16>(words_[index / 2] >> (index % 2 * 16))};
    } else {
      return words_[index];
    }
  }

  void set(int index, T element) {
    if constexpr (kIs16Bit<T>) {
      Word& word = words_[index / 2];
      word = __byte_perm(word, element.bits, index % 2 == 0 ? 0x3254 : 0x5410);
    } else {
      words_[index] = element;
    }
  }

  void fill(T element) {
#pragma unroll
    for (Word& word : words_) {
      if constexpr (kIs16Bit<T>) {
        word = element.bits * 0x10001U;
      } else {
        word = element;
      }
    }
  }

 private:
  static constexpr int kBytes = N * sizeof(T);
  using Word = Conditional<kIs16Bit<T>, u32, T>;
  using Transfer = Conditional<kBytes >= 16, uint4, Conditional<kBytes == 8, uint2, u32>>;
  static constexpr int kTransfers = kBytes / sizeof(Transfer);

  Word words_[kIs16Bit<T> ? (N + 1) / 2 : N]{};
};

}  // namespace structjit::kernels
