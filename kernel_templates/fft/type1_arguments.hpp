#pragma once

#include "fft/arguments.hpp"

// What the host passes to the steps of DCT 1 and DST 1. The library includes this file too.
namespace structjit::kernels {

/// These transforms are the rfft of a signal's even or odd extension.
struct Type1Arguments {
  /// A GPU's block has a thread for each of so many elements, and a CPU's takes them in one line.
  static constexpr int kBlockElements = 256;

  SignalCount count;
  int n;
  Signals signals;
  Signals between;  ///< The extensions to write or, if `picks`, their spectra to read.
  bool picks;
  bool is_sine;
  bool interleaved;   ///< A line runs across the inner signals, and not along one of them.
  double edge_scale;  ///< For the two ends of a DCT's input.

  [[nodiscard]] constexpr int period() const { return 2 * (is_sine ? n + 1 : n - 1); }
  [[nodiscard]] constexpr i64 positions() const { return picks ? signals.length : n; }
  [[nodiscard]] constexpr i64 line_length() const {
    return interleaved ? count.inner : positions();
  }
  [[nodiscard]] constexpr i64 lines_in_outer() const {
    return interleaved ? positions() : count.inner;
  }
  [[nodiscard]] constexpr i64 lines() const { return count.outer * lines_in_outer(); }
};

}  // namespace structjit::kernels
