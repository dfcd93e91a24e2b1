#pragma once

#include "fft/steps/arguments.hpp"
#include "kit/numbers.hpp"

// The steps in time. A Team is the threads of a block: it has `kSize`, `member()` and `sum(term)`.
namespace structjit::kernels {

/// `signal` counts from the step's first one.
inline i64 offset_in(const Signals& all, const StepArguments& step, i64 signal, i64 position) {
  const i64 number = step.first_signal + signal;
  return number / step.inner * all.outer_stride + number % step.inner * all.inner_stride +
         position * all.stride;
}

template <class Real, class Team>
class SampleSteps {
  using Point = Complex<Real>;
  using Exact = Complex<double>;

 public:
  static void window(const StepArguments& step) {
    const i64 length = step.segment_length;
    auto* window = static_cast<Real*>(step.window);
    const auto* given = static_cast<const Real*>(step.given_window.data);
    double sum = 0;
    for (i64 t = Team::member(); t < length; t += Team::kSize) {
      const double weight =
          given != nullptr ? given[t * step.given_window.stride] : sum_of_cosines(step, t);
      window[t] = static_cast<Real>(weight);
      sum += step.is_density ? weight * weight : weight;
    }
    sum = Team::sum(sum);
    const double factor = step.window_gain / (step.is_density ? Team::square_root(sum) : sum);
    for (i64 t = Team::member(); t < length; t += Team::kSize)
      window[t] = static_cast<Real>(window[t] * factor);
  }

  static void cut(const StepArguments& step, i64 row) {
    const i64 first = offset_in(step.samples, step, row / step.segments,
                                (step.first_segment + row % step.segments) * step.hop);
    Point* to = static_cast<Point*>(step.rows) + row * step.row_length;
    const auto sample = [&](i64 t) {
      const i64 offset = first + t * step.samples.stride;
      if (!step.complex_samples)
        return Exact(static_cast<const Real*>(step.samples.data)[offset], 0);
      const Point value = static_cast<const Point*>(step.samples.data)[offset];
      return Exact(value.re, value.im);
    };
    detrend(step, sample, [&](i64 t, Exact value) {
      const Real weight = static_cast<const Real*>(step.window)[t];
      to[place_of(step, t)] = Point(value.re * weight, value.im * weight);
    });
    for (i64 t = step.segment_length + Team::member(); t < step.row_length; t += Team::kSize)
      to[place_of(step, t)] = Point(0);
  }

  /// Detrending is an orthogonal projection, and so its own adjoint.
  static void uncut(const StepArguments& step, i64 row) {
    const Point* from = static_cast<const Point*>(step.rows) + row * step.row_length;
    Point* to = static_cast<Point*>(step.other_rows) + row * step.row_length;
    const auto windowed = [&](i64 t) {
      const double weight = static_cast<const Real*>(step.window)[t];
      const Point value = from[place_of(step, t)];
      return Exact(value.re * weight, value.im * weight);
    };
    detrend(step, windowed, [&](i64 t, Exact value) { to[t] = Point(value.re, value.im); });
  }

  /// `t` counts from the start of the first segment.
  static void overlap_add(const StepArguments& step, i64 signal, i64 t) {
    if (t >= step.covered_samples()) return;
    const Point* rows =
        static_cast<const Point*>(step.other_rows) + signal * step.segments * step.row_length;
    Exact sum(0);
    for (i64 segment = smallest(t / step.hop, step.segments - 1);
         segment >= 0 && t - segment * step.hop < step.segment_length; --segment) {
      const Point term = rows[segment * step.row_length + t - segment * step.hop];
      sum = sum + Exact(term.re, term.im);
    }
    const i64 offset = offset_in(step.samples, step, signal, step.first_segment * step.hop + t);
    Real* parts = static_cast<Real*>(step.samples.data) + (step.complex_samples ? 2 : 1) * offset;
    const bool adds = step.first_segment > 0;
    parts[0] = static_cast<Real>(sum.re + (adds ? parts[0] : 0));
    if (step.complex_samples) parts[1] = static_cast<Real>(sum.im + (adds ? parts[1] : 0));
  }

 private:
  static double sum_of_cosines(const StepArguments& step, i64 t) {
    if (step.segment_length == 1) return 1;
    const double first =
        cosine(Vector<double, 1>(6.283185307179586477 * t / step.segment_length))[0];
    double sum = 0;
    double previous = first;
    double current = 1;
    for (const double weight : step.cosines) {
      sum += weight * current;
      const double next = 2 * first * current - previous;
      previous = current;
      current = next;
    }
    return sum;
  }

  static i64 place_of(const StepArguments& step, i64 t) {
    if (!step.reverses_bits) return t;
    i64 place = 0;
    for (i64 bit = 1; bit < step.row_length; bit *= 2) place = 2 * place + ((t & bit) != 0);
    return place;
  }

  /// Calls `write(t, read(t) - trend)` along a segment.
  template <class Read, class Write>
  static void detrend(const StepArguments& step, const Read& read, const Write& write) {
    const auto length = static_cast<double>(step.segment_length);
    const double middle = (length - 1) / 2;
    Exact mean(0);
    Exact slope(0);
    for (i64 t = Team::member(); step.trend_terms > 0 && t < step.segment_length;
         t += Team::kSize) {
      const Exact value = read(t);
      mean = mean + value;
      slope = slope + Exact(value.re * (t - middle), value.im * (t - middle));
    }
    mean = {Team::sum(mean.re) / length, Team::sum(mean.im) / length};
    const double spread = length * (length * length - 1) / 12;
    slope = step.trend_terms > 1 && length > 1
                ? Exact(Team::sum(slope.re) / spread, Team::sum(slope.im) / spread)
                : Exact(0);
    for (i64 t = Team::member(); t < step.segment_length; t += Team::kSize)
      write(t, read(t) - mean - Exact(slope.re * (t - middle), slope.im * (t - middle)));
  }
};

}  // namespace structjit::kernels
