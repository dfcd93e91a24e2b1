#pragma once

#include "kit/cpu/access.hpp"
#include "kit/cpu/entry.hpp"
#include "kit/user/arguments.hpp"

namespace structjit::kernels {

/// As RoundSums, for sums in double. It finds an address once for each row of the gradient, and
/// converts adjacent elements in vectors.
template <class Config>
struct RoundRows {
  using Arguments = RoundSumsArguments;
  static_assert(Config::kSummation == Summation::f64);

  static void run(const Arguments& arguments, i64 block) {
    const CapturedTensor& gradient = arguments.gradient;
    const int last = largest(arguments.rank - 1, 0);
    const i64 end = smallest((block + 1) * Arguments::kThreads, arguments.count);
    for (i64 position = block * Arguments::kThreads, count = 0; position < end; position += count) {
      count = smallest(end - position, gradient.extents[last] - position % gradient.extents[last]);
      auto* to = const_cast<char*>(gradient.data);
      i64 rest = position;
      for (int axis = last; axis >= 0; rest /= gradient.extents[axis--])
        to += rest % gradient.extents[axis] * gradient.strides[axis];
      const double* from = static_cast<const double*>(gradient.sums) + position;
      const i64 stride = gradient.strides[last];
      using Type = Arguments::Type;
      switch (arguments.type) {
        case Type::f32: write<float>(to, stride, from, count); break;
        case Type::f64: write<double>(to, stride, from, count); break;
        case Type::f16: write<Half>(to, stride, from, count); break;
        case Type::bf16: write<BFloat>(to, stride, from, count); break;
      }
    }
  }

 private:
  template <class T>
  static void write(char* to, i64 stride, const double* from, i64 count) {
    constexpr int kLanes = 8;
    i64 i = 0;
#pragma clang loop unroll(disable)
    for (; stride == sizeof(T) && i + kLanes <= count; i += kLanes) {
      store_lanes<kLanes>(
          reinterpret_cast<T*>(to) + i,
          __builtin_convertvector(load_lanes<kLanes>(from + i), Vector<Wide<T>, kLanes>));
    }
#pragma clang loop unroll(disable) vectorize(disable)
    for (; i < count; ++i) write_element<T>(to + i * stride, 0, false, from[i]);
  }
};

}  // namespace structjit::kernels
