#pragma once

#include "fft/cpu/points.hpp"
#include "fft/cpu/signal.hpp"

// The loops ask to be vectorised, which they need not be where a Sample is a vector already.
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wpass-failed"

namespace structjit::kernels {

/// The real transforms of an even n, through a Line or a PointMatrix of n/2 complex points.
/// fft/cuda/real_callbacks.hpp gives the mathematics. Twiddle k of the two tables is
/// exp(-2 pi i a / n), where a is k and k/4, or for type 4 (k + 1/4) / 2 and k/2.
///
/// A Sample is a Real or, with a kLanes of 1, a vector that has one from each of several signals.
template <class Real, int kLanes, TransformKind kKind, class Core, class Sample = Real>
class PairedCallbacks {
  using Point = Complex<Sample>;
  using enum TransformKind;
  static constexpr bool kIsSine = kKind >= dst2;
  static constexpr auto kHalfRoot = static_cast<Real>(0.70710678118654752440);

 public:
  /// `array` has room for one array of the core's points.
  PairedCallbacks(const TransformArguments& call, const Core& core, Split<Real> first,
                  Split<Real> second, void* array)
      : call_(call),
        core_(core),
        first_(first),
        second_(second),
        reals_(static_cast<Sample*>(array)),
        scale_(static_cast<Real>(call.scale)),
        edge_scale_(static_cast<Real>(call.edge_scale)) {}

  void transform(SignalNumber number) {
    if constexpr (kKind == rfft) {
      real_to_complex({call_.input, number}, {call_.output, number});
    } else if constexpr (kKind == irfft) {
      complex_to_real({call_.input, number}, {call_.output, number});
    } else {
      cosine_or_sine({call_.input, number}, {call_.output, number});
    }
  }

 private:
  int half() const { return core_.points(); }
  int n() const { return 2 * half(); }

  /// Twice frequency k of the samples, from the transform of their pairs at k and n/2 - k.
  template <class Value, class Twiddle>
  static Value separated(Value own, Value mirrored, Twiddle twiddle) {
    return own + conjugate(mirrored) + times_i(product(twiddle, conjugate(mirrored) - own));
  }

  /// Frequencies k and n/2 - k give the transform of the samples' pairs at k.
  template <class Value, class Twiddle>
  static Value joined(Value own, Value mirrored, Twiddle twiddle) {
    return own + conjugate(mirrored) +
           times_i(product(conjugate(twiddle), own - conjugate(mirrored)));
  }

  void read(const Signal<Sample>& x) const {
    x.for_each([to = reals_](int t, Sample sample) { to[t] = sample; });
    for (int t = x.length; t < n(); ++t) reals_[t] = 0;
  }

  void write(const Signal<Sample>& y) const {
    y.for_each(
        [from = reals_, scale = scale_](int t, Sample& result) { result = from[t] * scale; });
  }

  /// Signals that are not dense pass through the array, here and in the inverse.
  void real_to_complex(const Signal<Sample>& x, const Signal<Point>& y) {
    if (!x.is_dense(n())) read(x);
    const auto* samples = reinterpret_cast<const Point*>(x.is_dense(n()) ? x.data : reals_);
    const auto to = core_.data();
    cover<kLanes>(
        0, half(), [=](auto j) { to.template store<kLanes>(j, load_lanes<kLanes>(samples + j)); },
        [=](int j) { to.set(j, samples[j]); });
    core_.forward();

    const auto pairs = core_.data();
    const Split<Real> twiddles = first_;
    const int last = half();
    const Real factor = scale_ / 2;
    Point* spectrum = y.is_dense(last + 1) ? y.data : reinterpret_cast<Point*>(reals_);
    cover<kLanes>(
        1, last,
        [=](auto k) {
          const auto mirrored =
              reversed(pairs.template load<kLanes>(last - k - kLanes + 1), IndicesBelow<kLanes>());
          const auto twice = separated(pairs.template load<kLanes>(k), mirrored,
                                       twiddles.template load<kLanes>(k));
          store_lanes<kLanes>(spectrum + k, scaled(twice, factor));
        },
        [=](int k) {
          spectrum[k] = scaled(separated(pairs[k], pairs[last - k], twiddles[k]), factor);
        });
    spectrum[0] = {edge_scale_ * (pairs[0].re + pairs[0].im) * scale_, 0};
    spectrum[last] = {edge_scale_ * (pairs[0].re - pairs[0].im) * scale_, 0};
    if (spectrum != y.data) y.for_each([=](int k, Point& result) { result = spectrum[k]; });
  }

  void complex_to_real(const Signal<Point>& x, const Signal<Sample>& y) {
    const int last = half();
    Point* spectrum = x.data;
    if (!x.is_dense(last + 1)) {
      spectrum = reinterpret_cast<Point*>(reals_);
      for (int k = 0; k <= last; ++k) spectrum[k] = x.get(k);
    }
    const auto to = core_.data();
    const Split<Real> twiddles = first_;
    to.set(0, joined<Point>({spectrum[0].re * edge_scale_, 0}, {spectrum[last].re * edge_scale_, 0},
                            twiddles[0]));
    cover<kLanes>(
        1, last,
        [=](auto k) {
          const auto mirrored = reversed(load_lanes<kLanes>(spectrum + last - k - kLanes + 1),
                                         IndicesBelow<kLanes>());
          to.template store<kLanes>(k, joined(load_lanes<kLanes>(spectrum + k), mirrored,
                                              twiddles.template load<kLanes>(k)));
        },
        [=](int k) { to.set(k, joined(spectrum[k], spectrum[last - k], twiddles[k])); });
    core_.inverse();

    const auto pairs = core_.data();
    const Real scale = scale_;
    Sample* reals = y.is_dense(n()) ? y.data : reals_;
    auto* samples = reinterpret_cast<Point*>(reals);
    cover<kLanes>(
        0, last,
        [=](auto j) {
          store_lanes<kLanes>(samples + j, scaled(pairs.template load<kLanes>(j), scale));
        },
        [=](int j) { samples[j] = scaled(pairs[j], scale); });
    if (reals != y.data) y.for_each([=](int t, Sample& result) { result = reals[t]; });
  }

  void cosine_or_sine(const Signal<Sample>& x, const Signal<Sample>& y) {
    read(x);
    if constexpr (kKind == dct2 || kKind == dst2) {
      type2();
    } else if constexpr (kKind == dct3 || kKind == dst3) {
      type3();
    } else {
      type4();
    }
    write(y);
  }

  static Sample odd_sample(Sample value) { return kIsSine ? -value : value; }
  Sample& frequency(int k) const { return reals_[kIsSine ? n() - 1 - k : k]; }

  void type2() {
    const auto to = core_.data();
    if (half() % 2 == 1) to.set(half() / 2, {reals_[n() - 2], odd_sample(reals_[n() - 1])});
#pragma clang loop vectorize(assume_safety)
    for (int j = 0; j < half() / 2; ++j) {
      const Sample* four = reals_ + 4 * j;
      to.set(j, {four[0], four[2]});
      to.set(half() - 1 - j, {odd_sample(four[3]), odd_sample(four[1])});
    }
    core_.forward();
    const auto pairs = core_.data();
    frequency(0) = 2 * edge_scale_ * (pairs[0].re + pairs[0].im);
    frequency(half()) = 2 * kHalfRoot * (pairs[0].re - pairs[0].im);
#pragma clang loop vectorize(assume_safety)
    for (int k = 1; k < half(); ++k) {
      const Point twiddled = product(separated(pairs[k], pairs[half() - k], first_[k]), second_[k]);
      frequency(k) = twiddled.re;
      frequency(n() - k) = -twiddled.im;
    }
  }

  void type3() {
    const auto to = core_.data();
    to.set(0, joined<Point>({frequency(0) * edge_scale_, 0}, {2 * kHalfRoot * frequency(half()), 0},
                            first_[0]));
#pragma clang loop vectorize(assume_safety)
    for (int k = 1; k < half(); ++k) {
      const auto twiddled = [&](int own) {
        return product(conjugate(second_[own]), Point(frequency(own), -frequency(n() - own)));
      };
      to.set(k, joined(twiddled(k), twiddled(half() - k), first_[k]));
    }
    core_.inverse();
    const auto from = core_.data();
    if (half() % 2 == 1) {
      reals_[n() - 2] = from[half() / 2].re;
      reals_[n() - 1] = odd_sample(from[half() / 2].im);
    }
#pragma clang loop vectorize(assume_safety)
    for (int j = 0; j < half() / 2; ++j) {
      Sample* four = reals_ + 4 * j;
      four[0] = from[j].re;
      four[1] = odd_sample(from[half() - 1 - j].im);
      four[2] = from[j].im;
      four[3] = odd_sample(from[half() - 1 - j].re);
    }
  }

  void type4() {
    for (int j = 0; j < half(); ++j) {
      const Point pair(reals_[2 * j], odd_sample(reals_[n() - 1 - 2 * j]));
      core_.data().set(j, product(pair, first_[j]));
    }
    core_.forward();
    for (int j = 0; j < half(); ++j) {
      const Point twiddled = product(core_.data()[j], second_[j]);
      frequency(2 * j) = 2 * twiddled.re;
      frequency(n() - 1 - 2 * j) = -2 * twiddled.im;
    }
  }

  const TransformArguments& call_;
  Core core_;
  Split<Real> first_;
  Split<Real> second_;
  Sample* reals_;
  Real scale_;
  Real edge_scale_;
};

}  // namespace structjit::kernels

#pragma clang diagnostic pop
