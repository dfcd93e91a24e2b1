#pragma once

#include "kit/strided_tensor.hpp"

// What the host passes to the steps of the low-displacement-rank family. It includes this file too.
namespace structjit::kernels::ldr {

inline constexpr int kTeamThreads = 256;

/// out = addend + scale * the sum over the terms of a * b. An absent factor is 1, and an absent
/// addend 0. `a` is absent only if `b` is. `out` may be `addend`.
///
/// The terms lie along the axis `summed`, which is not the last. Each index of `out` along that
/// axis gets the sum of a slice of kSliceTerms of them, and the factors' strides go from slice to
/// slice.
struct MultiplyArguments {
  static constexpr int kBlockElements = 256;
  static constexpr int kSliceTerms = 64;

  i64 extents[kAxes];  ///< Of `out`.
  StridedTensor out;
  StridedTensor a;
  StridedTensor b;
  StridedTensor addend;
  double scale;
  bool conjugates_b;
  int summed = -1;  ///< No axis.
  i64 terms = 1;
  i64 a_step = 0;  ///< From one term to the next.
  i64 b_step = 0;

  [[nodiscard]] constexpr int terms_at(const i64 (&index)[kAxes]) const {
    // An index at run time would take the array out of registers.
    const i64 slice = summed == 0 ? index[0] : summed == 1 ? index[1] : summed == 2 ? index[2] : 0;
    return static_cast<int>(smallest<i64>(terms - slice * kSliceTerms, kSliceTerms));
  }

  [[nodiscard]] constexpr i64 blocks_in_line() const {
    return (extents[3] + kBlockElements - 1) / kBlockElements;
  }
  [[nodiscard]] constexpr i64 blocks() const {
    return extents[0] * extents[1] * extents[2] * blocks_in_line();
  }
};

/// states[k, v] = A states[k - 1, v] + sources[k, v], for k from 1 to `steps` and each vector v.
/// The last axis of both is contiguous, and `sources` may be absent.
///
/// `bands` is [3, size]: A[i, i - 1], A[i, i] and A[i, i + 1], with columns taken modulo `size`.
struct WalkArguments {
  static constexpr int kMostSteps = 128;
  static constexpr int kBlockElements = 768;

  i64 size;
  i64 vectors;
  int steps;
  bool transposed;  ///< Takes the transpose of A.
  const void* bands;
  StridedTensor states;
  StridedTensor sources;

  [[nodiscard]] constexpr i64 blocks_in_line() const {
    return (size + kBlockElements - 1) / kBlockElements;
  }
  [[nodiscard]] constexpr i64 blocks() const { return vectors * blocks_in_line(); }
};

/// powers[k, i] = bases[i]^k, and slopes[k, i] is its derivative. Both are dense and square. Rows
/// in which all of these underflow are not written, and `live_rows` receives the count of the rest.
struct PowersArguments {
  static constexpr int kBlockElements = 256;

  i64 size;
  StridedTensor bases;
  void* powers;
  void* slopes;  ///< It may be null.
  int* live_rows;

  [[nodiscard]] constexpr i64 blocks() const {
    return (size + kBlockElements - 1) / kBlockElements;
  }
};

/// out[row, i] = weights[i] * in[row, order[i]] or, transposed, out[row, order[i]] = weights[i] *
/// in[row, i]. `in` and `out` are dense. `size` is a power of two.
struct PermuteArguments {
  static constexpr int kBlockElements = 1024;

  i64 rows;
  i64 size;
  bool transposed;
  StridedTensor order;
  StridedTensor weights;  ///< Ones, if absent.
  const void* in;
  void* out;

  [[nodiscard]] constexpr i64 blocks() const {
    return (rows * size + kBlockElements - 1) / kBlockElements;
  }
};

/// factors = (c, 1 / c) and out[i] = factors[i] * subdiags[i], for a c under which the largest
/// products of adjacent entries, one from each, have about the least product. `out` is [2, size].
struct BalanceArguments {
  i64 size;
  StridedTensor subdiags[2];
  void* out;
  void* factors;

  [[nodiscard]] static constexpr i64 blocks() { return 1; }
};

}  // namespace structjit::kernels::ldr
