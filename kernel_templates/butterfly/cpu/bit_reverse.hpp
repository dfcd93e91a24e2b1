#pragma once

#include "butterfly/bit_reverse.hpp"
#include "kit/cpu/entry.hpp"

namespace structjit::kernels {

template <class Config>
struct BitReverse {
  using Arguments = BitReverseArguments;

  // The arguments are copied so that the compiler knows that no store changes them.
  static void run(const Arguments arguments, i64 block) {
    const i64 end = smallest((block + 1) * kBitReverseBlockGroups, arguments.groups);
    for (i64 group = block * kBitReverseBlockGroups; group < end; ++group) {
      reverse_group<typename Config::Data>(arguments, group,
                                           [](u32 bits) { return __builtin_bitreverse32(bits); });
    }
  }
};

}  // namespace structjit::kernels
