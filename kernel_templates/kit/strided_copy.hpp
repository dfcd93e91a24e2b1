#pragma once

#include "kit/arguments.hpp"
#ifdef __CUDACC__
#include "kit/cuda/entry.hpp"
#else
#include "kit/cpu/entry.hpp"
#endif

namespace structjit::kernels {

/// Moves bits between any two layouts, so one kernel serves every type.
template <class Config>
struct StridedCopy {
  using Arguments = StridedCopyArguments;

#ifdef __CUDACC__
  static constexpr int kThreads = Arguments::kThreads;

  static void run(const Arguments& arguments) {
    const i64 unit = i64{blockIdx.x} * kThreads + threadIdx.x;
    if (unit < arguments.units) copy_run(arguments, unit, 1);
  }
#else
  static void run(const Arguments arguments, i64 block) {
    const i64 end = smallest((block + 1) * Arguments::kCpuBlockUnits, arguments.units);
    for (i64 unit = block * Arguments::kCpuBlockUnits; unit < end;) {
      const i64 count = smallest(end - unit, arguments.extents[0] - unit % arguments.extents[0]);
      copy_run(arguments, unit, count);
      unit += count;
    }
  }
#endif

 private:
  /// Units that lie along the first axis.
  static void copy_run(const Arguments& arguments, i64 first, i64 count) {
    const char* from = static_cast<const char*>(arguments.from);
    char* to = static_cast<char*>(arguments.to);
    for (int axis = 0; axis < arguments.axes; ++axis) {
      const i64 rest = axis + 1 < arguments.axes ? first / arguments.extents[axis] : 0;
      const i64 index = first - rest * arguments.extents[axis];
      from += index * arguments.from_steps[axis];
      to += index * arguments.to_steps[axis];
      first = rest;
    }
    const auto copy = [&](auto unit) {
      using Unit = decltype(unit);
      for (i64 i = 0; i < count; ++i) {
        *reinterpret_cast<Unit*>(to + i * arguments.to_steps[0]) =
            *reinterpret_cast<const Unit*>(from + i * arguments.from_steps[0]);
      }
    };
    switch (arguments.unit_bytes) {
      case 8: copy(i64{}); break;
      case 4: copy(int{}); break;
      case 2: copy(short{}); break;
      default: copy(char{});
    }
  }
};

}  // namespace structjit::kernels
