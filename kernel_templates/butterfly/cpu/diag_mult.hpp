#pragma once

#include "butterfly/diag_mult.hpp"
#include "kit/cpu/entry.hpp"

namespace structjit::kernels {

template <class Config>
struct DiagMult {
  using Arguments = DiagMultArguments;

  // The arguments are copied so that the compiler knows that no store changes them.
  static void run(const Arguments arguments, i64 block) {
    using Data = typename Config::Data;
    const i64 size = arguments.output.size;
    const i64 begin = block * kDiagMultBlockElements;
    const i64 end = smallest(begin + kDiagMultBlockElements, arguments.rows * size);
    for (i64 row = begin / size; row * size < end; ++row) {
      const i64 last = smallest(end - row * size, size);
      for (i64 position = largest<i64>(begin - row * size, 0); position < last; ++position) {
        write_product<Data>(arguments, row, position,
                            shifted_product<Data>(arguments, row, position));
      }
    }
  }
};

}  // namespace structjit::kernels
