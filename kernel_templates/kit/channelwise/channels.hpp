#pragma once

#include "kit/channelwise/arguments.hpp"
#include "kit/numbers.hpp"
#ifdef __CUDACC__
#include "kit/cuda/entry.hpp"
#else
#include "kit/cpu/access.hpp"
#include "kit/cpu/entry.hpp"
#endif

namespace structjit::kernels::channelwise {

/// Up to N adjacent channels as the lanes of a Vector, in operands of any strides. A GPU thread
/// has all N, or none.
template <class Data, int N>
struct Channels {
  using Value = Vector<float, N>;

  i64 first;
  int count;

  Channels(i64 first_channel, i64 end)
      : first(first_channel), count(static_cast<int>(clamp<i64>(end - first_channel, 0, N))) {}

  /// The channels run along `axis`, from `offset`. What is absent reads as 0.
  Value read(const Operand& from, int axis, i64 offset = 0) const {
    Value value[1];
    read_each(from, axis, offset, 0, value);
    return value[0];
  }

  /// The same for several that lie `apart`, with all their loads in flight at once.
  template <int kValues>
  void read_each(const Operand& from, int axis, i64 offset, i64 apart,
                 Value (&values)[kValues]) const {
#pragma unroll
    for (Value& value : values) value = Value(0.0F);
    if (from.data == nullptr || count == 0) return;
    const i64 stride = from.strides[axis];
    const auto read_as = [&](const auto* data) {
#pragma unroll
      for (int i = 0; i < kValues; ++i)
        values[i] = gather(data + offset + first * stride + i * apart, stride);
    };
    if (kIs16Bit<Data> && from.wide) {
      read_as(static_cast<const float*>(from.data));
    } else {
      read_as(static_cast<const Data*>(from.data));
    }
  }

  /// An absent operand is passed over.
  void write(const Operand& to, int axis, i64 offset, Value value) const {
    if (to.data == nullptr || count == 0) return;
    const i64 stride = to.strides[axis];
    if (kIs16Bit<Data> && to.wide) {
      scatter(static_cast<float*>(to.data) + offset + first * stride, stride, value);
    } else {
      scatter(static_cast<Data*>(to.data) + offset + first * stride, stride, value);
    }
  }

#ifdef __CUDACC__
  template <class T>
  Value gather(const T* from, i64 stride) const {
    return Value::of([&](int i) { return widen(from[i * stride]); });
  }

  template <class T>
  void scatter(T* to, i64 stride, Value value) const {
#pragma unroll
    for (int i = 0; i < N; ++i) to[i * stride] = narrow<T>(value[i]);
  }
#else
  template <class T>
  Value gather(const T* from, i64 stride) const {
    if (count == N && stride == 1) return load_lanes<N>(from);
    T staged[N];
    stage(staged, 1, N, from, stride, count, T{});
    return load_lanes<N>(staged);
  }

  template <class T>
  void scatter(T* to, i64 stride, Value value) const {
    if (count == N && stride == 1) return store_lanes<N>(to, value);
    T staged[N];
    store_lanes<N>(staged, value);
    unstage(staged, 1, to, stride, count);
  }

  /// Steps of data from `start`. Where time is innermost they move as transposed squares.
  [[gnu::noinline]] void read_steps(const Operand& from, i64 row, i64 start, int steps,
                                    Value* to) const {
    const int squared = steps_in_squares(from, steps);
    for (int lane = 0; lane < N; lane += kSide) {
      for (int step = 0; step < squared; step += kSide) {
        const Data* corner =
            static_cast<const Data*>(from.data) + from.offset(row, start + step, first + lane);
        move_square(reinterpret_cast<float*>(to + step) + lane, N, corner, from.strides[2]);
      }
    }
    for (int i = squared; i < steps; ++i) to[i] = read(from, 2, from.offset(row, start + i));
  }

  [[gnu::noinline]] void write_steps(const Operand& to, i64 row, i64 start, int steps,
                                     const Value* from) const {
    const int squared = steps_in_squares(to, steps);
    for (int lane = 0; lane < N; lane += kSide) {
      for (int step = 0; step < squared; step += kSide) {
        Data* corner = static_cast<Data*>(to.data) + to.offset(row, start + step, first + lane);
        move_square(corner, to.strides[2], reinterpret_cast<const float*>(from + step) + lane, N);
      }
    }
    for (int i = squared; i < steps; ++i) write(to, 2, to.offset(row, start + i), from[i]);
  }

 private:
  static constexpr int kSide = 8;
  static_assert(N % kSide == 0);

  int steps_in_squares(const Operand& data, int steps) const {
    return data.data != nullptr && data.strides[1] == 1 && count == N ? steps / kSide * kSide : 0;
  }

  template <class To, class From>
  static void move_square(To* to, i64 to_stride, const From* from, i64 from_stride) {
    Vector<float, kSide> square[kSide];
#pragma unroll
    for (int i = 0; i < kSide; ++i) square[i] = load_lanes<kSide>(from + i * from_stride);
    transpose<kSide>(square);
#pragma unroll
    for (int i = 0; i < kSide; ++i) store_lanes<kSide>(to + i * to_stride, square[i]);
  }
#endif
};

template <int N>
Vector<float, N> sigmoid(Vector<float, N> x) {
#ifdef __CUDACC__
  // It takes four instructions, since it flushes subnormals.
  return Vector<float, N>::of(
      [&](int i) { return reciprocal_approx(1 + exp2_approx(-1.4426950408889634F * x[i])); });
#else
  return logistic(x);
#endif
}

template <class Value>
Value silu(Value x) {
  return x * sigmoid(x);
}

template <class Value>
Value silu_slope(Value x) {
  const Value gate = sigmoid(x);
  return multiply_add(x * gate, Value(1.0F) - gate, gate);
}

/// A rate of -inf would make NaN of a step of 0, and of its own gradient.
template <class Real>
Real finite_rate(Real rate) {
  const Real lowest(-0x1.fffffep127F);
  return rate < lowest ? lowest : rate;
}

/// max(x, 0) + log(1 + e), with e = exp(-|x|). The logarithm is 2 atanh(e / (2 + e)), whose series
/// keeps the relative accuracy of a small step.
template <class Real>
Real softplus(Real x) {
#ifdef __CUDACC__
  const Real e = exp2_approx(-1.4426950408889634F * fabsf(x));
  const Real s = e * reciprocal_approx(2.0F + e);
#else
  const Real e = exponential(-magnitude(x));
  const Real s = e / (2.0F + e);
#endif
  Real series(2.0F / 13);
#pragma unroll
  for (int term = 11; term > 0; term -= 2) series = series * (s * s) + 2.0F / term;
  return series * s + (x > 0.0F ? x : Real(0.0F));
}

}  // namespace structjit::kernels::channelwise
