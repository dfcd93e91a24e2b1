#pragma once

#include "fft/cuda/factored/arguments.hpp"
#include "fft/cuda/register_transform.hpp"

// Every kind of transform, of a length that is known at run time, through one complex transform.
//
// If `kPaired` that has n/2 points, and the methods are those of real_callbacks.hpp. Otherwise it
// has n: real samples get no imaginary parts, and half a spectrum is completed by its mirror image.
namespace structjit::kernels {

/// A signal among a block's, whose offsets from the first fit 32 bits. Positions outside it read as
/// zero, and are not written. Complex elements are aligned to their size.
template <class T>
struct NearSignal {
  using Real = RealOf<T>;
  using Element = Conditional<kIsComplex<T>, PointSlot<Real>, T>;

  Element* first;
  int offset;
  int stride;
  u32 length;

  T get(u32 position) const {
    T value(0);
    if (position < length) value = *at(position);
    return value;
  }

  void set(u32 position, T value) const {
    if (position < length) *at(position) = value;
  }

  /// Reals 2 * pair and the next.
  void set_pair(u32 pair, Complex<Real> value) const {
    T* const address = at(2 * pair);
    const bool is_aligned = reinterpret_cast<u64>(address) % sizeof(value) == 0;
    if (stride == 1 && is_aligned && 2 * pair + 1 < length) {
      *reinterpret_cast<PointSlot<Real>*>(address) = value;
    } else {
      set(2 * pair, value.re);
      set(2 * pair + 1, value.im);
    }
  }

 private:
  Element* at(u32 position) const { return first + static_cast<int>(offset + position * stride); }
};

template <class Config, bool kPaired>
class FactoredCallbacks {
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  using enum TransformKind;
  static constexpr TransformKind kKind = Config::kKind;
  static constexpr bool kIsSine = kKind >= dst2;
  static constexpr bool kIsType2 = kKind == dct2 || kKind == dst2;
  static constexpr bool kIsType3 = kKind == dct3 || kKind == dst3;
  static constexpr auto kHalfRoot = static_cast<Real>(0.70710678118654752440);

 public:
  using Input = Conditional<kKind <= irfft && kKind != rfft, Point, Real>;
  using Output = Conditional<kKind <= rfft, Point, Real>;

  /// What one point is made from. Reading it is apart from using it, so that many loads overlap.
  struct Fetched {
    Point own;
    Point mirrored;
  };

  explicit FactoredCallbacks(const FactoredPassArguments& pass)
      : n_(pass.call.n),
        reciprocal_(static_cast<Real>(pass.reciprocal)),
        scale_(static_cast<Real>(pass.call.scale)),
        edge_scale_(static_cast<Real>(pass.call.edge_scale)) {}

  Fetched fetch(const NearSignal<Input>& x, u32 j) const {
    if constexpr (kKind <= ifft) {
      return {x.get(j)};
    } else if constexpr (kKind == irfft) {
      return kPaired ? Fetched{x.get(j), x.get(n_ / 2 - j)} : Fetched{x.get(min(j, n_ - j))};
    } else if constexpr (kIsType3) {
      const auto both = [&](u32 k) { return Point(x.get(flipped(k)), x.get(flipped(n_ - k))); };
      return kPaired ? Fetched{both(j), both(n_ / 2 - j)} : Fetched{both(j)};
    } else if constexpr (kKind == rfft || kIsType2) {
      const auto sample = [&](u32 t) { return x.get(kIsType2 ? reordered(t) : t); };
      return {kPaired ? Point(sample(2 * j), sample(2 * j + 1)) : Point(sample(j), 0)};
    } else {
      return {Point(x.get(2 * j), x.get(n_ - 1 - 2 * j))};
    }
  }

  /// Point j of the complex transform's input.
  Point point(Fetched fetched, u32 j) const {
    auto [own, mirrored] = fetched;
    if constexpr (kKind <= ifft || kKind == rfft) {
      return own;
    } else if constexpr (kKind == irfft) {
      if (j == 0) {
        own = {own.re * edge_scale_, 0};
        mirrored = {mirrored.re * edge_scale_, 0};
      }
      if (kPaired) return joined(own, mirrored, twiddle(2, j));
      return 2 * j > n_ ? conjugate(own) : own;
    } else if constexpr (kIsType3) {
      const Point eighth = twiddle(0.5, j);
      own = j == 0 ? Point(own.re * edge_scale_, 0) : conjugate(own) * eighth;
      if (!kPaired) return own;
      return joined(own, conjugate(eighth * mirrored) * Point(kHalfRoot, kHalfRoot), twiddle(2, j));
    } else if constexpr (kIsType2) {
      return {alternated(own.re, reordered(kPaired ? 2 * j : j)),
              alternated(own.im, reordered(2 * j + 1))};
    } else {
      return Point(own.re, alternated(own.im, 1)) * twiddle(-0.25, 4 * j + 1);
    }
  }

  /// Writes what follows from point k of the complex transform. `mirror()` gives point -k.
  template <class Mirror>
  void write(const NearSignal<Output>& y, u32 k, Point value, const Mirror& mirror) const {
    const auto set_sample = [&](u32 t, Real sample) {
      if constexpr (kIsType3) y.set(reordered(t), alternated(sample, reordered(t)));
      if constexpr (kKind == irfft) y.set(t, sample);
    };
    if constexpr (kKind <= ifft) {
      y.set(k, value * scale_);
    } else if constexpr (kKind == rfft || kIsType2) {
      if constexpr (kPaired) {
        const Point mirrored = conjugate(mirror());
        const Point even = value + mirrored;
        const Point odd = times_i(twiddle(-2, k) * (mirrored - value));
        write_frequency(y, k, (even + odd) * (scale_ / 2));
        if (k == 0) write_frequency(y, n_ / 2, (even - odd) * (scale_ / 2));
      } else if (2 * k <= n_) {
        write_frequency(y, k, value * scale_);
      }
    } else if constexpr (kKind == dct4 || kKind == dst4) {
      const Point twiddled = value * twiddle(-1, k) * (2 * scale_);
      y.set(flipped(2 * k), twiddled.re);
      y.set(flipped(n_ - 1 - 2 * k), -twiddled.im);
    } else if constexpr (!kPaired) {
      set_sample(k, value.re * scale_);
    } else if constexpr (kIsType3) {
      set_sample(2 * k, value.re * scale_);
      set_sample(2 * k + 1, value.im * scale_);
    } else {
      y.set_pair(k, value * scale_);
    }
  }

 private:
  /// The phase of `factor` * `position` / n half turns.
  Point twiddle(Real factor, u32 position) const {
    return phase(static_cast<Real>(position) * (factor * reciprocal_));
  }

  /// The sample that stands at place t in the order of DCT 2.
  u32 reordered(u32 t) const { return 2 * t < n_ ? 2 * t : 2 * (n_ - t) - 1; }
  u32 flipped(u32 frequency) const { return kIsSine ? n_ - 1 - frequency : frequency; }
  static Real alternated(Real value, u32 sample) {
    return kIsSine && sample % 2 != 0 ? -value : value;
  }

  /// `value` is frequency k, up to n/2, of real samples. It makes two terms of a DCT 2.
  void write_frequency(const NearSignal<Output>& y, u32 k, Point value) const {
    if constexpr (kIsType2) {
      const Point twiddled = value * twiddle(-0.5, k) * Real{2};
      y.set(flipped(k), k == 0 ? twiddled.re * edge_scale_ : twiddled.re);
      if (2 * k < n_) y.set(flipped(n_ - k), -twiddled.im);
    } else {
      y.set(k, k == 0 || 2 * k == n_ ? Point(value.re * edge_scale_, 0) : value);
    }
  }

  u32 n_;
  Real reciprocal_;
  Real scale_;
  Real edge_scale_;
};

}  // namespace structjit::kernels
