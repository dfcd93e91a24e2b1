#pragma once

#include "fft/cuda/activation.hpp"
#include "fft/cuda/tensor_core/arguments.hpp"
#include "kit/epilogue/user_epilogue.hpp"
#include "kit/numbers.hpp"

// What both kernels of the tensor-core convolution do with a call's tensors, at any strides.
namespace structjit::kernels {

/// A signal's place in the batch, and its channel.
struct SignalPlace {
  i64 outer;
  i64 inner;

  /// Signals are numbered channel by channel.
  static SignalPlace of(i64 number, i64 batch) {
    const i64 channel = number / batch;
    return {number - channel * batch, channel};
  }

  template <class T>
  T* start_in(const Signals& all) const {
    return static_cast<T*>(all.data) + outer * all.outer_stride + inner * all.inner_stride;
  }
};

/// Goes through the signals of a tensor in that order.
template <class T>
struct SignalCursor {
  SignalPlace place;
  T* data;

  SignalCursor(const Signals& all, SignalPlace first)
      : place(first), data(first.start_in<T>(all)) {}

  /// `wrap` leads from a channel's last signal to the next one's first.
  void advance(const Signals& all, i64 batch, i64 wrap) {
    const bool wraps = ++place.outer == batch;
    data += wraps ? wrap : all.outer_stride;
    if (wraps) place = {0, place.inner + 1};
  }
};

/// Activates `sum(i)`, applies any epilogue and stores it at `first + step(i)`, for each i below
/// kCount. The reads all come before the writes, so that they overlap.
template <class Config, int kCount, class Arguments, class Step, class Sum>
void store_results(const Arguments& arguments, SignalPlace place, int first, const Step& step,
                   const Sum& sum) {
  using Data = typename Config::Data;
  const Signals& output = arguments.output;
  const Signals& other = arguments.other;
  const u32 row = place.outer * arguments.count.inner + place.inner;
  float values[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int position = first + step(i);
    const float active = activate<Config::kPass>(sum(i), [&] {
      return position < other.length ? widen(place.start_in<Data>(other)[position * other.stride])
                                     : 0.0F;
    });
    values[i] = apply_epilogue<Config>(arguments, active, row, position);
  }
  const auto store = [&](i64 stride) {
    Data* to = place.start_in<Data>(output) + first * stride;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (step(i) < output.length - first) to[step(i) * stride] = narrow<Data>(values[i]);
    }
  };
  output.stride == 1 ? store(1) : store(output.stride);
}

/// What is added to each value of a channel's spectrum.
template <class Data>
float skip_of(const Channels& skip, i64 channel) {
  return skip.data == nullptr ? 0 : read_element<Data>(skip.data, channel * skip.stride, skip.wide);
}

}  // namespace structjit::kernels
