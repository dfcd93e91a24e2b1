#pragma once

#include "kit/basics.hpp"

// What the host passes to the sum kernels. The library includes this file too.
namespace structjit::kernels {

inline constexpr int kMaxSumAxes = 5;
inline constexpr int kSumThreads = 256;
inline constexpr int kSumsInCpuRun = 256;

struct SumAxis {
  i64 extent;
  i64 term_stride;
  i64 sum_stride;  ///< 0 for an axis that is summed over.
};

/// Some axes, innermost first, numbered as one.
struct SumAxes {
  int count;
  i64 size;
  SumAxis at[kMaxSumAxes];

  [[nodiscard]] constexpr i64 offset(i64 number, i64 SumAxis::* stride) const {
    i64 total = 0;
    for (int axis = 0; axis + 1 < count; ++axis) {
      total += number % at[axis].extent * (at[axis].*stride);
      number /= at[axis].extent;
    }
    return count == 0 ? 0 : total + number * (at[count - 1].*stride);
  }
};

/// The terms of each sum are cut into slices, and each slice gets a sum of its own.
struct SumArguments {
  const void* terms;
  void* sums;
  bool wide;          ///< The sums have the accumulator's type, rather than a 16-bit one.
  bool narrow_terms;  ///< The terms have the result's type, rather than the accumulator's.
  SumAxes kept;
  SumAxes summed;
  i64 slice_terms;
  i64 slices;
  i64 slice_stride;

  // On a GPU: how many threads share a slice, and whether they are neighbours.
  int sharers;
  bool sharers_adjacent;

  /// On the CPU, if neighbouring sums have neighbouring terms: the runs that the sums are cut into.
  i64 runs;
};

}  // namespace structjit::kernels
