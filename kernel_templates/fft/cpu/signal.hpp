#pragma once

#include "common/numbers.hpp"
#include "fft/cpu/arguments.hpp"

namespace structjit::kernels {

struct SignalNumber {
  i64 outer;
  i64 inner;
};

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
};

/// Calls `use` with the number of each signal in a worker's share.
template <class Use>
void for_each_signal(SignalCount count, i64 worker, i64 workers, const Use& use) {
  const i64 end = count.total() * (worker + 1) / workers;
  for (i64 signal = count.total() * worker / workers; signal < end; ++signal)
    use(SignalNumber{signal / count.inner, signal % count.inner});
}

}  // namespace structjit::kernels
