#pragma once

#include "fft/cpu/matrix_shape.hpp"
#include "fft/cpu/points.hpp"
#include "fft/cpu/signal.hpp"

namespace structjit::kernels {

/// fft and ifft of dense signals, which a Line or a PointMatrix reads and writes where they lie.
template <class Config>
class DirectCallbacks {
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  static constexpr int kLanes = Config::kLanes;
  using Value = Complex<Vector<Real, kLanes>>;

 public:
  static bool serves(const TransformArguments& call) {
    const auto is_dense = [&](const Signals& all) {
      return all.stride == 1 && all.length == call.n;
    };
    return is_dense(call.input) && is_dense(call.output);
  }

  template <class Core>
  static void transform(const TransformArguments& call, SignalNumber number, Core& core) {
    const Point* x = Signal<Point>(call.input, number).data;
    Point* y = Signal<Point>(call.output, number).data;
    core.forward(
        [x, next = call.input.inner_stride](int t) {
          prefetch<0>(x + next + t);
          return directed(load_lanes<kLanes>(x + t));
        },
        [y, scale = static_cast<Real>(call.scale), next = call.output.inner_stride](int k,
                                                                                    Value value) {
          prefetch<1>(y + next + k);
          store_lanes<kLanes>(y + k, scaled(directed(value), Vector<Real, kLanes>(scale)));
        });
  }

 private:
  static Value directed(Value value) {
    return Config::kKind == TransformKind::ifft ? Value(value.im, value.re) : value;
  }

  /// Asks for the next signal's memory at the same place as this one's.
  template <int kForWriting>
  static void prefetch(const Point* address) {
    if constexpr (Config::kPrefetch) {
#pragma unroll
      for (int i = 0; i < kLanes; i += kCacheLineBytes / sizeof(Point))
        __builtin_prefetch(address + i, kForWriting, 2);
    }
  }
};

/// Load and store callbacks around a complex transform, for any kind and length: each sample is
/// twiddled and scaled as it is read, and each result as it is written. A Sample is as in
/// PairedCallbacks.
template <class Real, int kLanes, TransformKind kKind, class Sample = Real>
class TwiddledCallbacks {
  using Point = Complex<Real>;
  using enum TransformKind;

 public:
  static constexpr bool kIsFourier = kKind <= irfft;
  static constexpr bool kIsInverse = kKind == ifft || kKind == irfft;
  // These count halves of a position.
  static constexpr int kOutputShift = kIsFourier || kKind == dct2 ? 0 : kKind == dst2 ? 2 : 1;
  static constexpr int kInputShift = kIsFourier || kKind == dct3 ? 0 : kKind == dst3 ? 2 : 1;

  TwiddledCallbacks(const TransformArguments& call, Split<Real> before, Split<Real> after)
      : call_(call), before_(before), after_(after), n_(call.n) {}

  void set_twiddles(int position, Point before, Point after) const {
    const auto scale = static_cast<Real>(call_.scale * (kIsFourier || kReadsHalf ? 1 : 2));
    const auto edge_scale = static_cast<Real>(call_.edge_scale);
    before_.set(position, scaled(before, !kReadsHalf ? 1 : is_edge(position) ? edge_scale : 2));
    after_.set(position,
               scaled(after, kWritesEdges && is_edge(position) ? scale * edge_scale : scale));
  }

  /// `core` is a Line or its like, here and below.
  template <class Core>
  void transform(SignalNumber number, Core& core) const {
    read(number, core);
    kIsInverse ? core.inverse() : core.forward();
    write(number, core.data());
  }

  template <class Core>
  void read(SignalNumber number, const Core& core) const {
    const Signal<Input> x(call_.input, number);
    const auto to = core.data();
    const Split<Real> twiddles = before_;
    x.template for_each_vector<kLanes>(
        [=](auto t) {
          to.template store<kLanes>(
              t, twiddled(twiddles.template load<kLanes>(t), load_lanes<kLanes>(x.data + t)));
        },
        [=](int t) { to.set(t, twiddled(twiddles[t], x[t])); });
    if constexpr (kKind == irfft)
      for_real_terms(x.length, [&](int t) { to.set(t, twiddled(twiddles[t], x[t].re)); });
    core.clear_from(x.length);
  }

  template <class Points>
  void write(SignalNumber number, Points from) const {
    const Signal<Output> y(call_.output, number);
    const Split<Real> twiddles = after_;
    y.template for_each_vector<kLanes>(
        [=](auto k) {
          store_lanes<kLanes>(y.data + k, result_of(product(from.template load<kLanes>(k),
                                                            twiddles.template load<kLanes>(k))));
        },
        [=](int k) { y[k] = result_of(product(from[k], twiddles[k])); });
    if constexpr (kKind == rfft) for_real_terms(y.length, [&](int k) { y[k].im = 0; });
  }

 private:
  static constexpr bool kIsSine = kKind >= dst2;
  static constexpr bool kReadsHalf = kKind == irfft || kKind == dct3 || kKind == dst3;
  static constexpr bool kWritesEdges = kKind == rfft || kKind == dct2 || kKind == dst2;
  using Input = InputOf<kKind, Sample>;
  using Output = OutputOf<kKind, Sample>;

  bool is_edge(int frequency) const {
    return kIsSine ? frequency == n_ - 1 : frequency == 0 || (kIsFourier && 2 * frequency == n_);
  }

  /// The frequencies below `end` that a real signal has no imaginary part for.
  template <class Use>
  void for_real_terms(int end, const Use& use) const {
    if (end > 0) use(0);
    if (n_ % 2 == 0 && n_ / 2 < end) use(n_ / 2);
  }

  template <class Part, class Value>
  static auto twiddled(Complex<Part> twiddle, Value value) {
    if constexpr (kIsComplex<Value>) {
      return product(twiddle, value);
    } else {
      return Complex(twiddle.re * value, twiddle.im * value);
    }
  }

  template <class Part>
  static auto result_of(Complex<Part> value) {
    if constexpr (kIsComplex<Output>) {
      return value;
    } else {
      return kIsSine ? -value.im : value.re;
    }
  }

  const TransformArguments& call_;
  Split<Real> before_;
  Split<Real> after_;
  int n_;
};

/// Fills the two tables of the PairedCallbacks or the TwiddledCallbacks around a transform of
/// complex_points.
template <TransformKind kKind, class Real>
void make_twiddles(const TransformArguments& call, Split<Real> first, Split<Real> second) {
  const i64 n = call.n;
  if (takes_pairs(kKind, call.n)) {
    constexpr bool kIsType4 = kKind == TransformKind::dct4 || kKind == TransformKind::dst4;
    for (int k = 0; k < n / 2; ++k) {
      first.set(k, root_of_unity<Real>(kIsType4 ? 4 * k + 1 : 8 * k, 8 * n));
      second.set(k, root_of_unity<Real>(kIsType4 ? 2 * k : k, 4 * n));
    }
    return;
  }
  // With shifts a and b, a cosine's angle is (2t + a)(2k + b) / 8n turns. A transform of 2n points
  // supplies the term in tk, and these the others.
  using Callbacks = TwiddledCallbacks<Real, 1, kKind>;
  constexpr int kA = Callbacks::kInputShift;
  constexpr int kB = Callbacks::kOutputShift;
  const Callbacks callbacks(call, first, second);
  for (int t = 0; t < n; ++t) {
    callbacks.set_twiddles(t, root_of_unity<Real>(2 * t * kB, 8 * n),
                           root_of_unity<Real>(kA * (2 * t + kB), 8 * n));
  }
}

}  // namespace structjit::kernels
