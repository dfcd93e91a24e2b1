#pragma once

#include "attention/rowwise/arguments.hpp"
#ifdef __CUDACC__
#include "kit/cuda/entry.hpp"
#include "kit/cuda/pack.hpp"
#include "kit/ptx/warp.hpp"
#else
#include "kit/cpu/access.hpp"
#include "kit/cpu/entry.hpp"
#endif

// One text for both back ends: a row belongs to a few lanes of a warp, or to one CPU thread.
namespace structjit::kernels::rowwise {

#ifdef __CUDACC__
inline constexpr int kRowThreads = Rowwise::kRowThreads;

inline int thread_in_row() { return threadIdx.x % kRowThreads; }

inline float sum_over_threads(float value) {
  const u32 own = ((1U << kRowThreads) - 1) << (lane_index() - thread_in_row());
#pragma unroll
  for (int mask = 1; mask < kRowThreads; mask *= 2) value += __shfl_xor_sync(own, value, mask);
  return value;
}

inline float logarithm(float value) { return logf(value); }

template <int N, class T>
Vector<float, N> load(const T* address) {
  Pack<T, N> pack;
  pack.load(address);
  return Vector<float, N>::of([&](int i) { return widen(pack.get(i)); });
}

template <int N, class T>
void store(T* address, Vector<float, N> values) {
  Pack<T, N> pack;
#pragma unroll
  for (int i = 0; i < N; ++i) pack.set(i, narrow<T>(values[i]));
  pack.store(address);
}

/// `Body` supplies `Arguments`, which has `rows`, and `run_row`.
template <class Body>
struct EachRow {
  using Arguments = typename Body::Arguments;
  static constexpr int kThreads = Rowwise::kThreads;

  static void run(const Arguments& arguments) {
    const i64 row = i64{blockIdx.x} * Rowwise::kRows + threadIdx.x / kRowThreads;
    if (row < arguments.rows) Body::run_row(arguments, row);
  }
};
#else
inline constexpr int kRowThreads = 1;

inline int thread_in_row() { return 0; }
inline float sum_over_threads(float value) { return value; }
inline float logarithm(float value) { return __builtin_logf(value); }

template <int N, class T>
Vector<float, N> load(const T* address) {
  return load_lanes<N>(address);
}

template <int N, class T>
void store(T* address, Vector<float, N> values) {
  store_lanes<N>(address, values);
}

template <class Body>
struct EachRow {
  using Arguments = typename Body::Arguments;

  // The arguments are copied so that the compiler knows that no store changes them.
  static void run(const Arguments arguments, i64 block) {
    const i64 end = smallest((block + 1) * Rowwise::kRows, arguments.rows);
    for (i64 row = block * Rowwise::kRows; row < end; ++row) Body::run_row(arguments, row);
  }
};
#endif

/// The start of the row with these indices on the first three axes.
template <class T>
T* row_of(const StridedTensor& tensor, i64 first, i64 second, i64 third) {
  return static_cast<T*>(tensor.data) + first * tensor.strides[0] + second * tensor.strides[1] +
         third * tensor.strides[2];
}

}  // namespace structjit::kernels::rowwise
