#pragma once

#include "fft/arguments.hpp"

// What the host passes to the kernels of the short-time Fourier transform. The library includes
// this file too.
namespace structjit::kernels {

enum class PadMode { reflect, constant, replicate, circular };

/// What is stored of each frequency.
enum class StftOutput { complex, magnitude, power };

/// The inverse divides by the envelope, the sum of the squared weights that cover a sample. This
/// is the least that it takes, as in PyTorch.
inline constexpr double kLeastEnvelope = 1e-11;

/// How a signal is cut. Frame f starts at position f * hop - pad, where sample 0 is position 0.
struct Framing {
  i64 length;
  i64 frames;
  i64 hop;
  int size;
  int pad;  ///< Only constant padding may be read further than this from the signal.
  PadMode pad_mode;
  const void* window;  ///< Adjacent weights, for the places from `window_begin`. Null means ones.
  int window_begin;
  int window_end;

  [[nodiscard]] constexpr i64 start_of(i64 frame) const { return frame * hop - pad; }
  /// The position after the last frame.
  [[nodiscard]] constexpr i64 end() const { return start_of(frames - 1) + size; }

  /// Whether a run of frames needs no padding.
  [[nodiscard]] constexpr bool is_interior(i64 first, i64 count) const {
    return start_of(first) >= 0 && start_of(first + count - 1) + size <= length;
  }

  /// The sample that stands at a position, or -1 for a zero.
  [[nodiscard]] constexpr i64 sample_at(i64 position) const {
    if (position >= 0 && position < length) return position;
    if (pad_mode == PadMode::constant) return -1;
    if (pad_mode == PadMode::replicate) return position < 0 ? 0 : length - 1;
    if (pad_mode == PadMode::circular) return position < 0 ? position + length : position - length;
    return position < 0 ? -position : 2 * (length - 1) - position;
  }

  template <class Real>
  [[nodiscard]] constexpr Real weight(int place) const {
    if (place < window_begin || place >= window_end) return 0;
    return window == nullptr ? 1 : static_cast<const Real*>(window)[place - window_begin];
  }

  /// The frames whose windows meet the positions from `first` to `last` are these two and those
  /// between.
  [[nodiscard]] constexpr i64 first_frame_over(i64 first) const {
    const i64 beyond = first + pad - window_end;
    return beyond < 0 ? 0 : beyond / hop + 1;
  }
  [[nodiscard]] constexpr i64 last_frame_over(i64 last) const {
    const i64 beyond = last + pad - window_begin;
    return beyond < 0 ? -1 : smallest(beyond / hop, frames - 1);
  }
};

struct StftArguments {
  Framing framing;
  i64 signals;
  Signals samples;  ///< [signals, 1, Framing::length]. Its own length is not read.
  Signals spectra;  ///< [signals, frames, bins].
  double scale;
  double edge_scale;  ///< As in TransformArguments.
};

/// The rounds of a frame's transform on a GPU. Those that it does not need have a radix of 1.
struct Radices {
  static constexpr int kMost = 4;

  int at[kMost];
};

/// A CPU worker's memory, in vectors of complex numbers, when a frame has `size` samples: two
/// arrays of points, a group's padded frames, and the window.
constexpr i64 stft_array_size(int size) { return size / 2 + 1; }
inline constexpr int kStftArrays = 4;

/// The steps before and after a separate transform, for the calls that one kernel does not serve.
enum class FrameStep {
  cut,          ///< From `samples` to `rows` of [signals, frames, size], padded and windowed.
  overlap_add,  ///< The adjoint of that.
  synthesize,   ///< The same, divided by the envelope.
  divide,       ///< From `samples` to `rows` of [signals, length], divided by the envelope.
  correlate,  ///< Turns the real parts of the frames in `rows` into terms of the window's gradient.
  detect,     ///< From `rows` of [signals, frames, bins] to the real `spectra`.
  weigh,      ///< Turns those `rows` into their gradients, given that of the real `spectra`.
};

struct FrameStepArguments {
  /// A GPU's block has a thread for each of so many positions, and a CPU's takes them in one line.
  static constexpr int kBlockPositions = 256;

  StftArguments call;
  FrameStep step;
  StftOutput output;
  void* rows;
  int sample_parts;  ///< 2 for complex numbers.
  int row_parts;
  /// For `correlate` in the inverse, whose envelope depends on the window too: [signals, length].
  const void* synthesized;

  [[nodiscard]] constexpr bool is_along_signals() const {
    return step == FrameStep::overlap_add || step == FrameStep::synthesize ||
           step == FrameStep::divide;
  }
  [[nodiscard]] constexpr i64 lines() const {
    return is_along_signals() ? call.signals : call.signals * call.framing.frames;
  }
  [[nodiscard]] constexpr i64 positions() const {
    if (is_along_signals()) return call.framing.length;
    const bool takes_bins = step == FrameStep::detect || step == FrameStep::weigh;
    return takes_bins ? call.spectra.length : call.framing.size;
  }
};

}  // namespace structjit::kernels
