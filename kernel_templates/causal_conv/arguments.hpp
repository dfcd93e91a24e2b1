#pragma once

#include "kit/channelwise/arguments.hpp"

// What the host passes to the causal convolution's kernels. The library includes this file too.
namespace structjit::kernels::causal_conv {

using channelwise::Operand;

inline constexpr int kMostTaps = 8;
inline constexpr int kBlockThreads = 128;
/// Where time is innermost, a GPU block takes this many channels, and each warp a part of its span.
inline constexpr int kTileChannels = 32;
inline constexpr int kTileWarps = kBlockThreads / kTileChannels;
/// The longest span on the CPU.
inline constexpr int kCpuSpan = 128;

/// Data is [batch, time, channels], and states are [sequences, history, channels].
struct Arguments {
  channelwise::Sequences sequences;
  i64 channels;
  i64 history;  ///< taps - 1, or in a step call's pool perhaps more.
  Operand x;
  Operand weight;
  Operand bias;
  Operand initial;
  Operand result;        ///< y, or the gradient of x.
  Operand result_state;  ///< The final state, or the gradient of the initial one.
  Operand grad_y;
  Operand grad_final;

  // The Plan sets the rest.
  i64 span;  ///< The steps that one walk takes.
  i64 spans;
  i64 packs;  ///< How many walks lie side by side across the channels.
  /// [walks along time, taps + 1, channels]: terms of the gradients of the weight and the bias.
  Operand partials;
};

}  // namespace structjit::kernels::causal_conv
