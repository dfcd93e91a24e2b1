#pragma once

#include "fft/steps/steps.hpp"
#include "kit/cpu/entry.hpp"

namespace structjit::kernels {

/// The two steps that touch every sample of a mean's forward pass, in loops that a CPU's compiler
/// can vectorise.
template <class Real>
class VectorSteps {
  using Point = Complex<Real>;

 public:
  static bool cuts(const StepArguments& step) {
    return !step.complex_samples && step.samples.stride == 1 && !step.reverses_bits;
  }

  static void cut(const StepArguments& step, i64 row) {
    const Real* __restrict from = static_cast<const Real*>(step.samples.data) +
                                  offset_in(step.samples, step, row / step.segments,
                                            (step.first_segment + row % step.segments) * step.hop);
    const Real* __restrict window = static_cast<const Real*>(step.window);
    Point* __restrict to = static_cast<Point*>(step.rows) + row * step.row_length;
    const auto length = static_cast<int>(step.segment_length);
    const double middle = (length - 1) / 2.0;

    double sum = 0;
    double moment = 0;
    for (int t = 0, end = step.trend_terms > 0 ? length : 0; t < end; ++t) {
#pragma clang fp reassociate(on)
      sum += from[t];
      moment += from[t] * (t - middle);
    }
    const double mean = sum / length;
    const double spread = length * (static_cast<double>(length) * length - 1) / 12;
    const double slope = step.trend_terms > 1 && length > 1 ? moment / spread : 0;
    for (int t = 0; t < length; ++t)
      to[t] = Point((from[t] - mean - slope * (t - middle)) * window[t], 0);
    for (i64 t = length; t < step.row_length; ++t) to[t] = Point(0);
  }

  static void add_powers(const StepArguments& step, i64 block) {
    const auto [signal, part, first, begin, end] = step.share_of(block);
    const i64 count = smallest<i64>(step.bins - first, StepArguments::kThreads);
    double* __restrict sums = step.sums + (signal * step.parts + part) * step.bins + first;
    for (i64 bin = 0; step.first_segment == 0 && bin < count; ++bin) sums[bin] = 0;
    for (i64 segment = begin; segment < end; ++segment) {
      const Point* __restrict spectrum = static_cast<const Point*>(step.rows) +
                                         (signal * step.segments + segment) * step.row_length +
                                         first;
      for (i64 bin = 0; bin < count; ++bin)
        sums[bin] += spectrum[bin].re * spectrum[bin].re + spectrum[bin].im * spectrum[bin].im;
    }
  }
};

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
