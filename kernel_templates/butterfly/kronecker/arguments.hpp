#pragma once

#include "butterfly/arguments.hpp"

// What the host passes to the kernels that multiply rows by the Kronecker product of a factor and
// Sylvester's matrix. The library includes this file too.
namespace structjit::kernels {

/// A user's factor.
struct GivenFactor {
  const void* data;
  i64 row_stride;
  i64 column_stride;
  bool wide;  ///< It holds the data's accumulator.
  bool transposed;
  bool normalizes;  ///< It is divided by the norm of its first row, as it is stored.
};

struct KroneckerArguments : HadamardArguments {
  GivenFactor factor;
  /// A factor that is not compiled in, column by column, each with `table_pitch` reals.
  void* table;
};

inline constexpr int kTableThreads = 256;

/// So many rows of a table are multiplied at once.
constexpr int table_chunk(int order) { return smallest((order + 3) / 4 * 4, 16); }
constexpr int table_pitch(int order) {
  return (order + table_chunk(order) - 1) / table_chunk(order) * table_chunk(order);
}

/// Where a position lies in a GPU's shared memory. The gaps let each thread take 32 adjacent ones.
constexpr int spaced_position(int position) { return position + position / 32; }

}  // namespace structjit::kernels
