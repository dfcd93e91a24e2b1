#pragma once

#include "fft/cpu/arguments.hpp"
#include "kit/cpu/access.hpp"

namespace structjit::kernels {

struct SignalNumber {
  i64 outer;
  i64 inner;
};

template <TransformKind kKind, class Real>
using InputOf =
    Conditional<kKind <= TransformKind::irfft && kKind != TransformKind::rfft, Complex<Real>, Real>;
template <TransformKind kKind, class Real>
using OutputOf = Conditional<kKind <= TransformKind::rfft, Complex<Real>, Real>;

/// Calls `whole(position)` for vectors that cover a range, of which the last two may overlap. If
/// the range fills no vector, calls `single(position)` for each position instead.
template <int kLanes, class Whole, class Single>
[[gnu::always_inline]] void cover(int begin, int end, const Whole& whole, const Single& single) {
  if constexpr (kLanes > 1) {
    if (end - begin >= kLanes) {
#pragma nounroll
      for (int t = begin; t < end; t += kLanes) whole(smallest(t, end - kLanes));
      return;
    }
  }
#pragma clang loop vectorize(disable) unroll(disable)
  for (int t = begin; t < end; ++t) single(t);
}

/// One signal, whose elements are T.
template <class T>
struct Signal {
  T* data;
  i64 stride;
  int length;

  Signal(const Signals& all, SignalNumber number)
      : data(static_cast<T*>(all.data) + number.outer * all.outer_stride +
             number.inner * all.inner_stride),
        stride(all.stride),
        length(all.length) {}

  /// The position must lie within the length.
  T& operator[](int position) const { return data[position * stride]; }

  Wide<T> get(int position) const {
    return position < length ? widen((*this)[position]) : Wide<T>(0);
  }
  void set(int position, Wide<T> value) const {
    if (position < length) (*this)[position] = narrow<T>(value);
  }

  /// As `get`, for N positions.
  template <int N>
  [[gnu::always_inline]] Lanes<T, N> lanes_at(int position) const {
    if (stride == 1 && position + N <= length) return load_lanes<N>(data + position);
    if (position >= length) return 0;
    T staged[N];
    stage(staged, 1, N, &(*this)[position], stride, length - position, T{});
    return load_lanes<N>(staged);
  }

  /// Up to `most` elements from `first` on, which must lie within the length.
  Signal part(int first, int most) const {
    Signal own = *this;
    own.data += first * stride;
    own.length = smallest(length - first, most);
    return own;
  }

  /// Calls `use(position, element)` for each. Adjacent elements have a loop that can be vectorised.
  template <class Use>
  [[gnu::always_inline]] void for_each(const Use& use) const {
    if (stride == 1) {
      for (int t = 0; t < length; ++t) use(t, data[t]);
    } else {
#pragma clang loop vectorize(disable) unroll(disable)
      for (int t = 0; t < length; ++t) use(t, data[t * stride]);
    }
  }

  /// As `cover`, but elements that lie apart are taken singly.
  template <int kLanes, class Whole, class Single>
  [[gnu::always_inline]] void for_each_vector(const Whole& whole, const Single& single) const {
    stride == 1 ? cover<kLanes>(0, length, whole, single) : cover<1>(0, length, whole, single);
  }

  bool is_dense(int whole_length) const { return stride == 1 && length == whole_length; }
};

/// Calls `use` with the number of each signal in a worker's share.
template <class Use>
void for_each_signal(SignalCount count, i64 worker, i64 workers, const Use& use) {
  const i64 end = count.total() * (worker + 1) / workers;
  for (i64 signal = count.total() * worker / workers; signal < end; ++signal)
    use(SignalNumber{signal / count.inner, signal % count.inner});
}

}  // namespace structjit::kernels
