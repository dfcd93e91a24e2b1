#pragma once

#include "butterfly/stages.hpp"
#include "kit/cpu/access.hpp"

namespace structjit::kernels {

/// How a stage on `kBit` deals the pairs in two vectors to the lanes. Every bit that tells vectors
/// apart is alike, and is given as log2(kWidth).
template <int kWidth, int kBit>
struct Pairing {
  /// Leaves the lower position of each pair in `a` and the upper in `b`, or undoes that.
  template <class Value>
  [[gnu::always_inline]] static void exchange(Value& a, Value& b) {
    if constexpr (kIsComplex<Value>) {
      exchange(a.re, b.re);
      exchange(a.im, b.im);
    } else if constexpr (kDistance < kWidth) {
      [&]<int... kLane>(Indices<int, kLane...>) {
        const Value lowers = __builtin_shufflevector(a, b, lower(kLane)...);
        b = __builtin_shufflevector(a, b, (lower(kLane) + kDistance)...);
        a = lowers;
      }(IndicesBelow<kWidth>());
    }
  }

  /// Of kWidth adjacent matrices.
  template <class T>
  [[gnu::always_inline]] static Matrix<Lanes<T, kWidth>> load(const T* matrices) {
    Lanes<T, 4> each[kWidth];
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) each[lane] = load_lanes<4>(matrices + offset(lane));
    Matrix<Lanes<T, kWidth>> result;
#pragma unroll
    for (int i = 0; i < 4; ++i) result.at[i] = join<kWidth>(each + i);
    transpose_fours(result.at);
    return result;
  }

  template <class T>
  [[gnu::always_inline]] static void add_to(T* matrices, Matrix<Lanes<T, kWidth>> terms) {
    transpose_fours(terms.at);
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) {
      T* sums = matrices + offset(lane);
      store_lanes<4>(sums, load_lanes<4>(sums) + four_of(terms.at[lane % 4], lane / 4 * 4));
    }
  }

 private:
  static constexpr int kDistance = 1 << kBit;

  /// Among the two vectors' positions. Each stays in its lane or moves by kDistance, which is
  /// cheap.
  static constexpr int lower(int lane) {
    return lane & kDistance ? kWidth + lane - kDistance : lane;
  }
  static constexpr int offset(int lane) { return 4 * remove_bit(lower(lane), kBit); }

  template <class Value>
  [[gnu::always_inline]] static void transpose_fours(Value* values) {
    if constexpr (kWidth == 4) {
      transpose<4>(values);
    } else {
      transpose_spans<kWidth, 1, 4>(values);
    }
  }

  /// Every fourth of `fours`, end to end.
  template <int kCount, class Four>
  [[gnu::always_inline]] static auto join(const Four* fours) {
    if constexpr (kCount == 4) {
      return fours[0];
    } else {
      return concatenate(join<kCount / 2>(fours), join<kCount / 2>(fours + kCount / 2),
                         IndicesBelow<kCount>());
    }
  }

  template <class Half, int... kLane>
  [[gnu::always_inline]] static auto concatenate(Half a, Half b, Indices<int, kLane...> lanes) {
    if constexpr (kIsComplex<Half>) {
      return Complex(concatenate(a.re, b.re, lanes), concatenate(a.im, b.im, lanes));
    } else {
      return Vector<decltype(+a[0]), sizeof...(kLane)>(__builtin_shufflevector(a, b, kLane...));
    }
  }

  template <class Value>
  [[gnu::always_inline]] static auto four_of(Value value, int first) {
    if constexpr (kIsComplex<Value>) {
      return Complex(four_of(value.re, first), four_of(value.im, first));
    } else {
      return Vector<decltype(+value[0]), 4>{value[first], value[first + 1], value[first + 2],
                                            value[first + 3]};
    }
  }
};

}  // namespace structjit::kernels
