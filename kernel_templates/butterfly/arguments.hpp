#pragma once

#include "kit/basics.hpp"

// What the host passes to the butterfly family's kernels. The library includes this file too.
namespace structjit::kernels {

/// A tensor of shape [rows, stacks, size]. Positions past `size` read as 0 and are not written.
/// `data` is null if there is none.
struct Rows {
  void* data;
  i64 row_stride;
  i64 stack_stride;
  i64 stride;
  i64 size;
};

/// A tensor of shape [stacks, blocks, steps, n/2, 2, 2], whose last three axes are dense.
struct Twiddles {
  void* data;
  i64 stack_stride;
  i64 block_stride;
  i64 step_stride;
};

/// Rows are dealt out in groups to `parts` workers for each stack. Going backward, each worker
/// writes its own sums of the gradients of the twiddles and the bias.
struct ButterflyArguments {
  i64 rows;
  i64 stacks;
  i64 blocks;
  i64 parts;
  Twiddles twiddles;
  Rows input;

  Rows output;
  Rows bias;

  Rows grad_output;
  Rows grad_input;
  Twiddles twiddle_sums;  ///< Of part 0.
  i64 twiddle_sums_part_stride;
  Rows bias_sums;  ///< A row for each part.

  /// On the CPU: each worker's own memory, and the Lanes in it.
  void* work;
  i64 work_size;
};

/// A worker's arrays have gaps, or positions a large power of two apart would evict each other from
/// the L1 cache.
constexpr i64 slot_of_position(i64 position) { return position + (position >> 6) * 2; }

/// Likewise between rows, where vectors run along them.
constexpr i64 pitch_of_row(i64 vectors) { return vectors + 4; }

struct HadamardArguments {
  i64 rows;
  Rows input;
  Rows output;
  double scale;

  /// On the CPU: a row of memory for each of `parts` workers.
  void* work;
  i64 parts;
};

/// A group is a few neighbours in the input, so that whole sectors of memory are read. Neighbouring
/// groups are written side by side.
struct BitReverseArguments {
  i64 groups;
  Rows input;
  Rows output;
  int bits;        ///< Of a position in a row.
  int group_bits;  ///< Of a position in a group.
};

inline constexpr int kBitReverseGroup = 4;
inline constexpr int kBitReverseBlockGroups = 256;

/// output[k] = first[(k + first_shift) mod n] * second[(k + second_shift) mod n], with the first
/// factor conjugated on request. Both shifts are from 0 to n - 1.
struct DiagMultArguments {
  i64 rows;
  Rows first;
  Rows second;
  Rows output;
  i64 first_shift;
  i64 second_shift;
  bool conjugate_first;
  bool wide_output;  ///< Float, beside 16-bit data.
};

inline constexpr int kDiagMultThreads = 256;
inline constexpr int kDiagMultBlockElements = 4 * kDiagMultThreads;

}  // namespace structjit::kernels
