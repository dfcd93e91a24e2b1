#pragma once

#include "fft/steps/arguments.hpp"
#include "kit/numbers.hpp"

namespace structjit::kernels {

// The steps in time. A Team is the threads of a block: it has `kSize`, `member()` and `sum(term)`.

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

/// The steps in frequency, for one bin of one signal.
template <class Real>
class BinSteps {
  using Point = Complex<Real>;
  using Bits = Conditional<kSame<Real, float>, u32, u64>;

 public:
  BinSteps(const StepArguments& step, const StepArguments::Share& share, i64 bin)
      : step_(step), share_(share), bin_(bin) {}

  void run() const {
    if (step_.step == Step::weigh_spectra && bin_ < step_.row_length) return weigh_spectra();
    if (bin_ >= step_.bins) return;
    if (step_.step == Step::add_powers) {
      double total = step_.first_segment == 0 ? 0 : sum(share_.part);
#pragma unroll 4
      for (i64 segment = share_.begin_segment; segment < share_.end_segment; ++segment)
        total += power_of(segment);
      sum(share_.part) = total;
    } else if (step_.step == Step::keep_powers) {
#pragma unroll 2
      for (i64 segment = share_.begin_segment; segment < share_.end_segment; ++segment)
        kept(step_.first_segment + segment) = power_of(segment);
    } else if (step_.step == Step::median) {
      median();
    } else {
      double total = sum(0);
      for (i64 part = 1; step_.middles == nullptr && part < step_.parts; ++part) total += sum(part);
      power() = static_cast<Real>(total * factor());
    }
  }

 private:
  Point& spectrum(i64 segment) const {
    return static_cast<Point*>(
        step_.rows)[(share_.signal * step_.segments + segment) * step_.row_length + bin_];
  }
  Real power_of(i64 segment) const {
    const Point value = spectrum(segment);
    return value.re * value.re + value.im * value.im;
  }
  Real& kept(i64 segment) const {
    return static_cast<Real*>(
        step_.powers)[(share_.signal * step_.all_segments + segment) * step_.bins + bin_];
  }
  double& sum(i64 part) const {
    return step_.sums[(share_.signal * step_.parts + part) * step_.bins + bin_];
  }
  Middle& middle() const { return step_.middles[share_.signal * step_.bins + bin_]; }
  Real& power() const {
    return static_cast<Real*>(step_.power.data)[offset_in(step_.power, step_, share_.signal, bin_)];
  }
  double factor() const {
    return step_.one_sided && bin_ != 0 && 2 * bin_ != step_.row_length ? 2 * step_.scale
                                                                        : step_.scale;
  }

  /// Powers are not negative, so their bits have their order. The middle one's are found from the
  /// top.
  void median() const {
    const i64 count = step_.all_segments;
    for (i64 segment = 0; segment < count; ++segment) {
      if (kept(segment) != kept(segment)) return choose({segment, segment});
    }
    Bits found = 0;
    for (Bits bit = Bits{1} << (8 * sizeof(Bits) - 2); bit != 0; bit /= 2) {
      i64 below = 0;
      for (i64 segment = 0; segment < count; ++segment)
        below += bit_cast<Bits>(kept(segment)) < (found | bit);
      if (below <= (count - 1) / 2) found |= bit;
    }
    const auto value = bit_cast<Real>(found);
    Middle chosen{0, -1};
    i64 at_most = 0;
    for (i64 segment = 0; segment < count; ++segment) {
      const Real own = kept(segment);
      if (own == value) chosen.lower = segment;
      if (own <= value) ++at_most;
      if (own > value && (chosen.upper < 0 || own < kept(chosen.upper))) chosen.upper = segment;
    }
    choose({chosen.lower, at_most > count / 2 ? chosen.lower : chosen.upper});
  }

  void choose(Middle chosen) const {
    middle() = chosen;
    sum(0) = (static_cast<double>(kept(chosen.lower)) + kept(chosen.upper)) / 2;
  }

  void weigh_spectra() const {
    const bool counts = bin_ < step_.bins;
    const Real half = counts ? static_cast<Real>(power() * factor()) : 0;
#pragma unroll 1
    for (i64 segment = share_.begin_segment; segment < share_.end_segment; ++segment) {
      const i64 own = step_.first_segment + segment;
      const int halves = counts && step_.middles != nullptr
                             ? (own == middle().lower) + (own == middle().upper)
                             : 2;
      Point& value = spectrum(segment);
      value = {value.re * half * halves, value.im * half * halves};
    }
  }

  const StepArguments& step_;
  StepArguments::Share share_;
  i64 bin_;
};

template <class Real, class Team>
void run_step(const StepArguments& step, i64 block) {
  using InTime = SampleSteps<Real, Team>;
  if (step.step == Step::window) return InTime::window(step);
  if (step.step == Step::cut) return InTime::cut(step, block);
  if (step.step == Step::uncut) return InTime::uncut(step, block);
  const StepArguments::Share share = step.share_of(block);
  for (int i = Team::member(); i < StepArguments::kThreads; i += Team::kSize) {
    if (step.step == Step::overlap_add) {
      InTime::overlap_add(step, share.signal, share.first_position + i);
    } else {
      BinSteps<Real>(step, share, share.first_position + i).run();
    }
  }
}

}  // namespace structjit::kernels
