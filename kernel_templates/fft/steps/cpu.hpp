#pragma once

#include "fft/steps/steps.hpp"
#include "fft/steps/vector_steps.hpp"
#include "kit/cpu/entry.hpp"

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
    using Real = typename Config::Real;
    if (step.step == Step::cut && VectorSteps<Real>::cuts(step))
      return VectorSteps<Real>::cut(step, block);
    if (step.step == Step::add_powers) return VectorSteps<Real>::add_powers(step, block);
    run_step<Real, Steps>(step, block);
  }
};

}  // namespace structjit::kernels
