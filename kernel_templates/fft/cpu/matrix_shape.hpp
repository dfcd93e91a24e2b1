#pragma once

#include "fft/cpu/arguments.hpp"

// How a transform's points form a matrix. The library includes this file too.
namespace structjit::kernels {

inline constexpr int kLargestRadix = 127;

/// The radix of the next round, when the rounds that are left have this product.
constexpr int next_radix(int left) {
  if (left % 8 == 0) return left % 32 == 16 ? 4 : 8;
  if (left % 2 == 0) return left % 4 == 0 ? 4 : 2;
  for (int odd = 3; odd * odd <= left; odd += 2) {
    if (left % odd == 0) return odd;
  }
  return left;
}

/// Whether the n real samples of a transform are taken as n/2 complex points.
constexpr bool takes_pairs(TransformKind kind, int n) {
  return kind > TransformKind::ifft && n % 2 == 0;
}

/// The points of the one complex transform that gives a transform of length n.
constexpr int complex_points(TransformKind kind, int n) {
  if (takes_pairs(kind, n)) return n / 2;
  return kind <= TransformKind::irfft ? n : 2 * n;
}

/// The sizes count complex numbers, and have room for whole vectors of any width.
struct MatrixShape {
  static constexpr i64 kMostLanes = 16;

  int rows;
  int columns;

  static constexpr i64 padded(i64 count) {
    return (count + kMostLanes - 1) / kMostLanes * kMostLanes;
  }

  [[nodiscard]] constexpr int points() const { return rows * columns; }
  [[nodiscard]] constexpr i64 matrix_size() const { return padded(rows) * padded(columns); }
  [[nodiscard]] constexpr i64 strip_size() const {
    return padded(largest(rows, columns)) * kMostLanes;
  }
  [[nodiscard]] constexpr i64 array_size() const { return part_size(padded(points())); }
  [[nodiscard]] constexpr i64 memory_size() const {
    return matrix_size() + 2 * strip_size() + array_size();
  }
  [[nodiscard]] constexpr i64 tables_size() const {
    return matrix_size() + padded(rows) + padded(columns);
  }
};

/// A worker has a PointMatrix's memory, and then one array. Their common memory has its tables, and
/// then two arrays of n.
struct FactoredArguments : TransformArguments {
  MatrixShape shape;
};

/// The longest array that a transform of signals side by side needs, in vectors of complex numbers.
/// A worker has four of them. Their common memory has three arrays of as many single numbers.
constexpr i64 batch_vectorized_array_size(TransformKind kind, int n) {
  return part_size(largest(complex_points(kind, n), n));
}

}  // namespace structjit::kernels
