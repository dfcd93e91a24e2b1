#pragma once

#include "common/cpu/entry.hpp"
#include "fft/steps/steps.hpp"

namespace structjit::kernels {

/// Its team is one thread.
template <class Config>
struct Steps {
  using Arguments = StepArguments;
  static constexpr int kSize = 1;

  static int member() { return 0; }
  static double sum(double term) { return term; }
  static double square_root(double value) { return __builtin_sqrt(value); }

  // The arguments are copied so that the compiler knows that no store changes them.
  static void run(const Arguments step, i64 block) {
    run_step<typename Config::Real, Steps>(step, block);
  }
};

}  // namespace structjit::kernels
