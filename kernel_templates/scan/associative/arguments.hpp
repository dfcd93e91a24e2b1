#pragma once

#include "kit/user/arguments.hpp"
#include "scan/arguments.hpp"

// What the host passes to the kernels of the associative scan. The library includes this file too.
namespace structjit::kernels {

/// In one element of a scan.
inline constexpr int kMostScanValues = 4;

/// A backward call takes the last two in turn.
enum class ScanPass {
  inclusive,  ///< Writes each prefix to `output`.
  exclusive,  ///< Writes the prefix before each step to `output`, unrounded.
  adjoint,    ///< Runs the other way, and writes the gradient of x to `output`.
};

/// How many numbers stand for a run of steps: an element or, for the adjoint, an affine map.
constexpr int run_size(ScanPass pass, int values) {
  return pass == ScanPass::adjoint ? values + values * values : values;
}

/// Each array has an operand for each value of an element.
struct AssociativeArguments {
  i64 length;
  i64 sequences;
  /// As in ScanArguments.
  int axes;
  i64 extents[kMaxBatchAxes];

  ScanOperand x[kMostScanValues];
  ScanOperand output[kMostScanValues];  ///< The adjoint passes over one with no data.
  // For the adjoint: the exclusive prefixes, and the gradient of y, which is 0 if it has no data.
  ScanOperand previous[kMostScanValues];
  ScanOperand grad_y[kMostScanValues];

  /// A split scan first reduces each segment but the last to one run, in `totals`.
  int segments;
  i64 segment_steps;  ///< Whole tiles.
  void* totals;

  Captures captures;
};

}  // namespace structjit::kernels
