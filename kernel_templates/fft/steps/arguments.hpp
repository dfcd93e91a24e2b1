#pragma once

#include "fft/arguments.hpp"

// The small steps that go before and after a transform in a composed call. The library includes
// this file too.
namespace structjit::kernels {

enum class Step {
  window,        ///< Makes `window`, whose sum, or root of its sum of squares, is `window_gain`.
  cut,           ///< From `samples` to `rows`: detrended, windowed and padded.
  uncut,         ///< The adjoint of that within a row, from `rows` to `other_rows`.
  overlap_add,   ///< Adds `other_rows` to `samples`, where they were cut from.
  add_powers,    ///< From the spectra in `rows` to `sums`.
  keep_powers,   ///< From the spectra in `rows` to `powers`.
  median,        ///< From `powers` to `sums` and `middles`.
  write_power,   ///< From `sums` to `power`.
  weigh_spectra  ///< Turns the spectra in `rows` into their gradients, given that of `power`.
};

/// The segments whose powers make a median. They are the same if the count is odd.
struct Middle {
  i64 lower;
  i64 upper;
};

/// A step works on some segments of some signals. Only `samples` and `power` hold all the signals.
struct StepArguments {
  static constexpr int kThreads = 256;
  static constexpr int kCosineTerms = 5;

  Step step;
  i64 inner;  ///< As in SignalCount.
  i64 first_signal;
  i64 signals;
  i64 first_segment;
  i64 segments;
  i64 all_segments;
  i64 parts;  ///< The steps in frequency share out a signal's segments among this many blocks.
  i64 hop;
  i64 segment_length;
  i64 row_length;
  i64 bins;

  Signals samples;  ///< Its own length is not read.
  i64 sample_count;
  bool complex_samples;
  Signals power;
  Signals given_window;  ///< If it is absent, the window is a sum of cosines.
  double cosines[kCosineTerms];

  void* window;      ///< [segment_length] reals.
  void* rows;        ///< [signals, segments, row_length] complex numbers.
  void* other_rows;  ///< The same.
  void* powers;      ///< [signals, all_segments, bins] reals.
  double* sums;      ///< [signals, parts, bins]. A median takes only the first part.
  Middle* middles;   ///< [signals, bins], or null for the mean.

  double window_gain;
  double scale;     ///< For the sum of the powers, or their median.
  int trend_terms;  ///< How many to remove: the mean, and then the slope.
  bool is_density;
  bool one_sided;
  bool reverses_bits;

  /// The first segments write all the samples, and later ones add to those that they cover.
  [[nodiscard]] constexpr i64 covered_samples() const {
    return first_segment == 0 ? sample_count : (segments - 1) * hop + segment_length;
  }

  /// How many tiles of kThreads positions a signal has, in a step that treats positions apart.
  [[nodiscard]] constexpr i64 tiles() const {
    const i64 positions = step == Step::overlap_add     ? covered_samples()
                          : step == Step::weigh_spectra ? row_length
                                                        : bins;
    return (positions + kThreads - 1) / kThreads;
  }

  [[nodiscard]] constexpr i64 parts_of_step() const {
    const bool takes_each_segment =
        step == Step::add_powers || step == Step::keep_powers || step == Step::weigh_spectra;
    return takes_each_segment ? parts : 1;
  }

  [[nodiscard]] constexpr i64 blocks() const {
    if (step == Step::window) return 1;
    if (step == Step::cut || step == Step::uncut) return signals * segments;
    return signals * parts_of_step() * tiles();
  }

  /// What one block does, in a step that treats positions apart.
  struct Share {
    i64 signal;
    i64 part;
    i64 first_position;
    i64 begin_segment;
    i64 end_segment;
  };

  [[nodiscard]] constexpr Share share_of(i64 block) const {
    const i64 count = parts_of_step();
    const i64 part = block / tiles() % count;
    const i64 each = (segments + count - 1) / count;
    return {block / tiles() / count, part, block % tiles() * kThreads, part * each,
            smallest((part + 1) * each, segments)};
  }
};

}  // namespace structjit::kernels
