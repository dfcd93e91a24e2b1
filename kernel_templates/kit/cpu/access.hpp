#pragma once

#include "kit/numbers.hpp"

// Moves Lanes to and from adjacent elements at any alignment.
namespace structjit::kernels {

inline constexpr int kCacheLineBytes = 64;

template <class T, T... kIndices>
struct Indices {};
template <int N>
using IndicesBelow = __make_integer_seq<Indices, int, N>;

/// Elements `kFirst`, `kFirst + 2` and so on, of `a` followed by `b`.
template <int kFirst, class V, int... kLane>
V unzip(V a, V b, Indices<int, kLane...> lanes) {
  if constexpr (kIsComplex<V>) {
    return {unzip<kFirst>(a.re, b.re, lanes), unzip<kFirst>(a.im, b.im, lanes)};
  } else {
    return __builtin_shufflevector(a, b, (kFirst + 2 * kLane)...);
  }
}

/// The first or the second half of a[0], b[0], a[1], b[1] and so on. An element is kGrain lanes.
/// Unless kSpan is 0, each kSpan lanes are zipped on their own.
template <int kHalf, int kGrain = 1, int kSpan = 0, class V, int... kLane>
V zip(V a, V b, Indices<int, kLane...> lanes) {
  if constexpr (kIsComplex<V>) {
    return {zip<kHalf, kGrain, kSpan>(a.re, b.re, lanes),
            zip<kHalf, kGrain, kSpan>(a.im, b.im, lanes)};
  } else {
    constexpr int kCount = sizeof...(kLane);
    constexpr auto source_of = [](int lane) {
      const int span = kSpan == 0 ? kCount : kSpan;
      const int element = lane % span / kGrain;
      return element % 2 * kCount + lane / span * span + kHalf * span / 2 + element / 2 * kGrain +
             lane % kGrain;
    };
    return __builtin_shufflevector(a, b, source_of(kLane)...);
  }
}

/// Transposes each square of kSpan lanes, of the values that lie kGrain apart, by elements of
/// kGrain lanes.
template <int N, int kGrain, int kSpan, class Value>
[[gnu::always_inline]] void transpose_spans(Value* rows) {
  constexpr int kSide = kSpan / kGrain;
#pragma unroll
  for (int round = 1; round < kSide; round *= 2) {
    Value zipped[kSide];
#pragma unroll
    for (int i = 0; i < kSide / 2; ++i) {
      const Value a = rows[i * kGrain];
      const Value b = rows[(i + kSide / 2) * kGrain];
      zipped[2 * i] = zip<0, kGrain, kSpan>(a, b, IndicesBelow<N>());
      zipped[2 * i + 1] = zip<1, kGrain, kSpan>(a, b, IndicesBelow<N>());
    }
#pragma unroll
    for (int i = 0; i < kSide; ++i) rows[i * kGrain] = zipped[i];
  }
}

/// Transposes a square of N values with N lanes. Only moves within 16 bytes, or of 16 bytes at a
/// time, are one instruction in AVX2.
template <int N, class Value>
[[gnu::always_inline]] void transpose(Value* rows) {
  constexpr int kLaneBytes = sizeof(Value) / N / (kIsComplex<Value> ? 2 : 1);
  constexpr int kChunk = smallest(16 / kLaneBytes, N);
#pragma unroll
  for (int i = 0; i < N; i += kChunk) transpose_spans<N, 1, kChunk>(rows + i);
#pragma unroll
  for (int i = 0; i < kChunk; ++i) transpose_spans<N, kChunk, N>(rows + i);
}

/// The sums of the lanes of four values, as four lanes.
template <class Real, int N>
[[gnu::always_inline]] Vector<Real, 4> sum_each(Vector<Real, N> a, Vector<Real, N> b,
                                                Vector<Real, N> c, Vector<Real, N> d) {
  if constexpr (N == 2) {
    return Vector<Real, 4>{a[0], b[0], c[0], d[0]} + Vector<Real, 4>{a[1], b[1], c[1], d[1]};
  } else {
    // Within each four lanes, which for floats is one instruction in AVX2.
    const auto join = [](auto x, auto y) {
      return zip<0, 1, 4>(x, y, IndicesBelow<N>()) + zip<1, 1, 4>(x, y, IndicesBelow<N>());
    };
    const auto fold = [](auto self, auto sums) {
      if constexpr (sizeof(sums) == 4 * sizeof(Real)) {
        return sums;
      } else {
        return self(self, sums.lo + sums.hi);
      }
    };
    return fold(fold, join(join(a, c), join(b, d)));
  }
}

template <class Part>
[[gnu::always_inline]] auto sum_each(Complex<Part> a, Complex<Part> b, Complex<Part> c,
                                     Complex<Part> d) {
  return Complex(sum_each(a.re, b.re, c.re, d.re), sum_each(a.im, b.im, c.im, d.im));
}

template <class V>
V load_bytes(const void* address) {
  V value;
  __builtin_memcpy(&value, address, sizeof(V));
  return value;
}

/// If `kBypassCache`, `address` must be a multiple of the size of V, and finish_bypassing_stores
/// must be called before another thread reads it.
template <bool kBypassCache, class V>
void store_bytes(void* address, V value) {
  if constexpr (kBypassCache) {
    __builtin_nontemporal_store(value, static_cast<V*>(address));
  } else {
    __builtin_memcpy(address, &value, sizeof(V));
  }
}

inline void finish_bypassing_stores() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

template <int N, class T>
Lanes<T, N> load_lanes(const T* address) {
  if constexpr (kIs16Bit<T>) {
    return TypeTraits<T>::from_bits(load_bytes<Vector<u16, N>>(address));
  } else if constexpr (kSame<T, Float8>) {
    return float_from_float8(load_bytes<Vector<u8, N>>(address));
  } else if constexpr (kIsComplex<T> && N == 1) {
    return {address->re, address->im};
  } else if constexpr (kIsComplex<T>) {
    const auto low = load_bytes<Vector<RealOf<T>, N>>(address);
    const auto high = load_bytes<Vector<RealOf<T>, N>>(address + N / 2);
    return {unzip<0>(low, high, IndicesBelow<N>()), unzip<1>(low, high, IndicesBelow<N>())};
  } else {
    return load_bytes<Vector<T, N>>(address);
  }
}

template <int N, bool kBypassCache = false, class T>
void store_lanes(T* address, Lanes<T, N> value) {
  if constexpr (kIs16Bit<T> || kSame<T, Float8>) {
    store_bytes<kBypassCache>(address, TypeTraits<T>::to_bits(value));
  } else if constexpr (kIsComplex<T> && N == 1) {
    *address = {value.re[0], value.im[0]};
  } else if constexpr (kIsComplex<T>) {
    store_bytes<kBypassCache>(address, zip<0>(value.re, value.im, IndicesBelow<N>()));
    store_bytes<kBypassCache>(address + N / 2, zip<1>(value.re, value.im, IndicesBelow<N>()));
  } else {
    store_bytes<kBypassCache>(address, value);
  }
}

/// Fills `staged` with `count` strided elements, and then with `padding`.
template <class T>
[[gnu::noinline]] void stage(T* staged, int staged_stride, int capacity, const T* source,
                             i64 stride, i64 count, T padding) {
  for (int i = 0; i < capacity; ++i) {
    staged[i * staged_stride] = i < count ? source[i * stride] : padding;
  }
}

template <class T>
[[gnu::noinline]] void unstage(const T* staged, int staged_stride, T* target, i64 stride,
                               i64 count) {
  for (int i = 0; i < count; ++i) target[i * stride] = staged[i * staged_stride];
}

}  // namespace structjit::kernels
