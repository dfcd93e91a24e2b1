#pragma once

#include "fft/arguments.hpp"

// What the host passes to the Fourier family's GPU kernels. The library includes this file too.
namespace structjit::kernels {

inline constexpr int kElementwiseThreads = 256;

/// A transform that is too long for one block is a matrix. Its columns are
/// transformed first, into `between`, and then its rows. A convolution takes the rows back in the
/// same pass, and then the columns.
enum class Stage { whole, columns, rows, columns_back };

/// What a Pass does with `filter`.
enum class Filtering {
  none,
  multiply,  ///< Multiplies the transform by it.
  convolve,  ///< Does that, and transforms back.
};

/// One transform of each signal, from a source to a sink. Those say which members they read.
struct PassArguments {
  SignalCount count;
  bool outer_first;  ///< Signals with the same inner number come together, since they share a
                     ///< filter.
  i64 first_signal;
  i64 signals;  ///< In this launch.
  void* between;

  Signals from;
  Signals to;
  double scale;

  Signals filter;
  Channels skip;   ///< Added to every value of the filter.
  bool conjugate;  ///< Of the filter.

  int n;
  double edge_scale;
  Signals other;
  Taps taps;
  int lags_before;  ///< Taps lie strictly between -lags_before and lags_after.
  int lags_after;
};

/// Each of a signal's `parts` workers sums the periodograms of `pairs` pairs of segments, and
/// writes them `part_stride` further into the output than the one before.
struct WelchWork {
  WelchArguments call;
  i64 parts;
  i64 part_stride;
  int pairs;
};

/// Dense images whose points are aligned to their size. The output may be the input.
struct TwoAxesArguments {
  const void* input;
  void* output;
  i64 images;
  double scale;
  double edge_scale;  ///< Along the real axis: see TransformArguments.
  u32 lag;
  u32* counters;  ///< The tickets, and then each image's finished blocks. Every bit is set.
};

/// The shared memory of one line, in points. See LineTransform.
constexpr int line_pitch(int points, int radix, int interleaved_lines) {
  const int padded = points + points / smallest(radix, 16);
  return interleaved_lines > 1 ? (padded + 15) / 16 * 16 + largest(16 / interleaved_lines, 1)
                               : padded;
}

}  // namespace structjit::kernels
