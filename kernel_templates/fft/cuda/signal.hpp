#pragma once

#include "fft/cuda/arguments.hpp"
#include "fft/cuda/register_transform.hpp"
#include "kit/cuda/pack.hpp"

namespace structjit::kernels {

struct SignalNumber {
  i64 outer;
  i64 inner;
  bool exists;  ///< A block's last lines may lie past the end.
};

/// What is known of a signal when compiling. Each promises what the one before does.
enum class Access {
  strided,
  aligned,  ///< It is aligned for moving in pairs of reals.
  dense,    ///< Its elements are adjacent.
  whole,    ///< It has every position that will be asked for.
};

/// One signal in global memory, whose elements are T.
template <class T, Access kAccess = Access::strided>
struct Signal {
  static constexpr bool kDense = kAccess >= Access::dense;
  static constexpr bool kWholePoints = kIsComplex<T> && kAccess >= Access::aligned;
  using Real = RealOf<T>;

  T* data;
  i64 stride;
  int length;

  Signal(T* first, i64 step, int count) : data(first), stride(step), length(count) {}
  Signal(const Signals& all, SignalNumber number)
      : Signal(static_cast<T*>(all.data) + number.outer * all.outer_stride +
                   number.inner * all.inner_stride,
               all.stride, number.exists ? all.length : 0) {}

  Wide<T> get(int position) const {
    if (lacks(position)) return Wide<T>(0);
    if constexpr (kWholePoints) return load_pair(at(position));
    return widen(*at(position));
  }

  void set(int position, Wide<T> value) const {
    if (lacks(position)) return;
    if constexpr (kWholePoints) return store_pair(at(position), value);
    *at(position) = narrow<T>(value);
  }

  /// Reals 2 * pair and the next.
  Complex<Real> get_pair(int pair) const {
    if constexpr (kDense) return lacks(2 * pair) ? Complex<Real>(0) : load_pair(data + 2 * pair);
    return {get(2 * pair), get(2 * pair + 1)};
  }

  void set_pair(int pair, Complex<Real> value) const {
    if constexpr (kDense) {
      if (!lacks(2 * pair)) store_pair(data + 2 * pair, value);
    } else {
      set(2 * pair, value.re);
      set(2 * pair + 1, value.im);
    }
  }

  /// Calls `use` with this signal, under the best Access that holds. `kPairs` says that reals move
  /// in pairs. `kWhole` is the length of a whole one, or 0 where that is not worth more code.
  template <bool kPairs = false, int kWhole = 0, class Use>
  void with_best_access(const Use& use) const {
    const bool aligned = reinterpret_cast<u64>(data) % sizeof(Complex<Real>) == 0;
    const bool dense =
        stride == 1 && (kPairs ? aligned && length % 2 == 0 : aligned || !kIsComplex<T>);
    if (kWhole > 0 && dense && length >= kWhole) {
      use(Signal<T, Access::whole>(data, 1, length));
    } else if (dense) {
      use(Signal<T, Access::dense>(data, 1, length));
    } else {
      use(*this);
    }
  }

  /// The same for a signal that is nearly always whole. Each Access takes time to compile.
  template <int kWhole, class Use>
  void with_whole_access(const Use& use) const {
    if (stride == 1 && reinterpret_cast<u64>(data) % sizeof(T) == 0 && length >= kWhole) {
      use(Signal<T, Access::whole>(data, 1, length));
    } else {
      use(*this);
    }
  }

  /// The same for complex signals, which are seldom dense if a block's lines are `kInterleaved`.
  template <bool kInterleaved, class Use>
  void with_point_access(const Use& use) const {
    if constexpr (!kInterleaved) {
      with_best_access(use);
    } else if (reinterpret_cast<u64>(data) % sizeof(T) == 0) {
      use(Signal<T, Access::aligned>(data, stride, length));
    } else {
      use(*this);
    }
  }

 private:
  bool lacks(int position) const { return kAccess != Access::whole && position >= length; }
  T* at(int position) const { return data + (kDense ? position : position * stride); }

  static Complex<Real> load_pair(const T* address) {
    Pack<Real, 2> pack;
    pack.load(reinterpret_cast<const Real*>(address));
    return {pack.get(0), pack.get(1)};
  }

  static void store_pair(T* address, Complex<Real> value) {
    Pack<Real, 2> pack;
    pack.set(0, value.re);
    pack.set(1, value.im);
    pack.store(reinterpret_cast<Real*>(address));
  }
};

/// What sources and sinks, the load and store callbacks of a transform, are made of. A thread holds
/// kCount of the transform's kPoints positions: first, first + kStep, and so on.
///
///   a source has   void read(Point (&values)[kCount], int first)
///   a sink has     void write(const Point (&values)[kCount], int first)
///
/// A sink that `kNeedsMirror` also gets a function from r to the value at minus position r.
///
/// A whole transform can take work from its callbacks: see LineTransform::run. It twists what a
/// source that `kLeavesTwist` has read, and a convolution multiplies by `factor(first)` for a sink
/// that `kHasFactor`.
template <class Config>
struct PassCallback {
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  static constexpr int kPoints = Config::kPoints;
  static constexpr int kCount = Config::kRadix;
  static constexpr int kStep = kPoints / kCount;
  static constexpr bool kNeedsMirror = false;
  static constexpr bool kLeavesTwist = false;
  static constexpr bool kHasFactor = false;

  const PassArguments& arguments;
  SignalNumber number;

  template <class T>
  Signal<T> signal(const Signals& all) const {
    return {all, number};
  }
  Real scale() const { return static_cast<Real>(arguments.scale); }
};

template <class Config>
inline constexpr bool kTakesColumns = Config::kStage == Stage::whole && Config::kInterleavedBefore;

/// Reads `from` as it is.
template <class Config>
struct ComplexSource : PassCallback<Config> {
  using Callback = PassCallback<Config>;

  void read(typename Callback::Point (&values)[Callback::kCount], int first) const {
    this->template signal<typename Callback::Point>(this->arguments.from)
        .template with_point_access<kTakesColumns<Config>>([&](auto from) {
#pragma unroll
          for (int r = 0; r < Callback::kCount; ++r)
            values[r] = from.get(first + r * Callback::kStep);
        });
  }
};

/// Writes `to`, times `scale`.
template <class Config>
struct ComplexSink : PassCallback<Config> {
  using Callback = PassCallback<Config>;

  void write(const typename Callback::Point (&values)[Callback::kCount], int first) const {
    this->template signal<typename Callback::Point>(this->arguments.to)
        .template with_point_access<kTakesColumns<Config>>([&](auto to) {
#pragma unroll
          for (int r = 0; r < Callback::kCount; ++r)
            to.set(first + r * Callback::kStep, values[r] * this->scale());
        });
  }
};

}  // namespace structjit::kernels
