#pragma once

#include "kit/basics.hpp"
#include "kit/channelwise/arguments.hpp"

// What the host passes to the scan kernels. The library includes this file too.
//
// The backward pass is a scan as well, in the opposite direction, so both use these names:
//
//               forward        backward
//   input       x              grad_y
//   output      y              grad_x
//   entering    initial        grad_final
//   leaving     final_state    grad_initial
namespace structjit::kernels {

inline constexpr int kMaxBatchAxes = 4;

/// `data` points at the first step that the scan takes, so a descending one has a negative stride.
struct ScanOperand {
  void* data;
  i64 time_stride;
  i64 strides[kMaxBatchAxes];
};

/// One element for each sequence. `data` is null if there is none.
struct ScanState {
  void* data;
  i64 strides[kMaxBatchAxes];
  bool wide;  ///< Float, beside 16-bit data.
};

struct ScanArguments {
  i64 length;
  i64 sequences;
  /// The axes that number the sequences, innermost first. There is at least one.
  int axes;
  i64 extents[kMaxBatchAxes];

  ScanOperand input;
  ScanOperand c;
  ScanOperand output;
  ScanState entering;
  ScanState leaving;

  // For the gradient of c: the forward pass's result and initial state, and where its terms go.
  ScanOperand y;
  ScanState initial;
  ScanOperand grad_c;

  /// How many pieces a sequence is cut into: tiles on a GPU, and segments on the CPU.
  i64 pieces;
  /// On a GPU, tiles start at offsets whose bits under this mask are 0.
  int phase_mask;
  /// Where the pieces of a split sequence meet.
  void* exchange;

  /// With offsets, each of its `rows` is cut alike. The pieces are then the outermost batch axis,
  /// along which only the states have strides.
  channelwise::Sequences varlen;
  bool descending;
};

/// The grid that clears the steps in no sequence, whose number only the device knows.
inline constexpr int kFillBlocks = 256;
inline constexpr int kFillThreads = 256;

/// How `c` is read, and where its gradient goes.
enum class Coefficients {
  dense,     ///< Laid out like the data.
  constant,  ///< One for all steps. The kernel writes partial sums of the gradient.
  strided,   ///< Any other strides.
  shared,    ///< Strided, and shared by sequences. The kernel writes the gradient's terms.
};

/// A split scan on a GPU starts its exchange with a counter, padded to this many bytes.
inline constexpr int kTicketBytes = 128;

/// After it come two mailboxes of this size for each tile of each unit.
constexpr int mailbox_bytes(int value_bytes, bool compensated) {
  return ((compensated ? 3 : 2) * value_bytes + 15) / 16 * 16;
}

/// On the CPU, the exchange holds this many elements for each segment of each sequence.
inline constexpr int kElementsPerSegment = 4;

}  // namespace structjit::kernels
