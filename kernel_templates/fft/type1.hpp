#pragma once

#include "fft/type1_arguments.hpp"
#include "kit/numbers.hpp"
#ifdef __CUDACC__
#include "kit/cuda/entry.hpp"
#else
#include "kit/cpu/entry.hpp"
#endif

namespace structjit::kernels {

/// The steps before and after the rfft of a DCT 1 or a DST 1.
template <class Config>
class Type1Steps {
  using Real = typename Config::Real;

 public:
  using Arguments = Type1Arguments;
  static constexpr int kElements = Arguments::kBlockElements;

#ifdef __CUDACC__
  static constexpr int kThreads = kElements;

  static void run(const Arguments& step) {
    const i64 element = i64{blockIdx.x} * kThreads + threadIdx.x;
    const i64 line = element / step.line_length();
    if (line < step.lines()) take(step, line, element - line * step.line_length(), 1);
  }
#else
  // The arguments are copied so that the compiler knows that no store changes them.
  static void run(const Arguments step, i64 block) {
    const i64 runs = (step.line_length() + kElements - 1) / kElements;
    const i64 first = block % runs * kElements;
    take(step, block / runs, first, smallest<i64>(step.line_length() - first, kElements));
  }
#endif

 private:
  /// A run of elements on one line, and the places for them in a tensor.
  struct Run {
    i64 outer;
    i64 inner;
    i64 position;
    bool interleaved;

    template <class T>
    T* start(const Signals& all, i64 own_position) const {
      return static_cast<T*>(all.data) +
             (outer * all.outer_stride + inner * all.inner_stride + own_position * all.stride);
    }
    i64 stride(const Signals& all, int direction = 1) const {
      return interleaved ? all.inner_stride : direction * all.stride;
    }
  };

  static void take(const Arguments& step, i64 line, i64 first, i64 count) {
    const i64 outer = line / step.lines_in_outer();
    const i64 across = line - outer * step.lines_in_outer();
    const Run run =
        step.interleaved ? Run{outer, first, across, true} : Run{outer, across, first, false};
    step.picks ? pick(step, run, count) : extend(step, run, count);
  }

  static void pick(const Arguments& step, const Run& run, i64 count) {
    const auto* bins = run.template start<Complex<Real>>(step.between, run.position + step.is_sine);
    const Real* __restrict from = step.is_sine ? &bins->im : &bins->re;
    Real* __restrict to = run.template start<Real>(step.signals, run.position);
    const Real sign = step.is_sine ? -1 : 1;
    for (i64 i = 0; i < count; ++i)
      to[i * run.stride(step.signals)] = sign * from[2 * i * run.stride(step.between)];
  }

  static void extend(const Arguments& step, const Run& run, i64 count) {
    const i64 left = step.signals.length - run.position;
    const i64 present = left <= 0 ? 0 : run.interleaved ? count : smallest(left, count);
    const i64 place = run.position + step.is_sine;
    const i64 stride = run.stride(step.between);
    const Real* __restrict from = run.template start<Real>(step.signals, run.position);
    Real* to = run.template start<Real>(step.between, place);
    for (i64 i = 0; i < present; ++i) to[i * stride] = from[i * run.stride(step.signals)];
    for (i64 i = present; i < count; ++i) to[i * stride] = 0;

    // The first and the last sample of a DCT have no mirror image, and a DST has zeros beside them.
    const i64 at_start = run.position > 0 ? 0 : run.interleaved ? count : 1;
    const i64 last = run.position + (run.interleaved ? 0 : count - 1);
    const i64 at_end = last < step.n - 1 ? 0 : run.interleaved ? count : 1;
    Real* mirror = run.template start<Real>(step.between, step.period() - place);
    const i64 backward = run.stride(step.between, -1);
    if (step.is_sine) {
      for (i64 i = 0; i < count; ++i) mirror[i * backward] = -to[i * stride];
      for (i64 i = 0; i < at_start; ++i) to[i * stride - step.between.stride] = 0;
      for (i64 i = count - at_end; i < count; ++i) to[i * stride + step.between.stride] = 0;
    } else {
      const auto gain = static_cast<Real>(step.edge_scale);
      for (i64 i = at_start; i < count - at_end; ++i) mirror[i * backward] = to[i * stride];
      for (i64 i = 0; i < at_start; ++i) to[i * stride] *= gain;
      for (i64 i = count - at_end; i < count; ++i) to[i * stride] *= gain;
    }
  }
};

}  // namespace structjit::kernels
