#pragma once

#include "kit/cpu/entry.hpp"
#include "kit/sum/slice.hpp"

namespace structjit::kernels {

/// Sums over some axes in a fixed order. A block is one slice.
template <class Config>
struct Sum {
  using Arguments = SumArguments;

  static void run(const Arguments& arguments, i64 block) {
    const SumSlice<typename Config::Result> slice(arguments, block);
    slice.write(slice.add_terms(0, 1));
  }
};

}  // namespace structjit::kernels
