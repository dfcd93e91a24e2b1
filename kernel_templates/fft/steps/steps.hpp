#pragma once

#include "fft/steps/samples.hpp"

namespace structjit::kernels {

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
