#pragma once

#include "kit/channelwise/pieces.hpp"

// What the host passes to the selective scan's kernels. The library includes this file too.
namespace structjit::kernels::selective_scan {

using channelwise::Operand;

inline constexpr int kMostStates = 256;
/// States are padded to a multiple of this, which a GPU block takes in one round.
inline constexpr int kRoundStates = 16;
/// A block takes one sequence, and this many channels of one group.
inline constexpr int kBlockChannels = 32;
inline constexpr int kBlockThreads = 128;
/// The backward pass keeps the state before each chunk, and recomputes those inside it.
inline constexpr int kChunk = 16;
inline constexpr int kChainThreads = 128;

/// Data is [batch, time, channels], B and C are [batch, time, groups, states], and states are
/// [sequences, channels, states].
struct Arguments {
  channelwise::Sequences sequences;
  i64 groups;
  i64 group_channels;
  i64 states;
  bool softplus;
  Operand u;
  Operand delta;
  Operand a;
  Operand b;
  Operand c;
  Operand d;
  Operand z;
  Operand delta_bias;
  Operand initial;
  Operand result;        ///< y, or the gradient of u.
  Operand result_state;  ///< The final state, or the gradient of the initial one.
  Operand grad_y;
  Operand grad_final;
  Operand grad_delta;
  Operand grad_z;

  // If time is split. A segment takes a state h to decay h + state, and takes the gradient g of
  // what leaves it back to decay g + gradient. Each is [segments' slots, channels, states].
  channelwise::Pieces segments;
  Operand map_decays;
  Operand map_states;     ///< Once they are chained, the state that enters each segment.
  Operand map_gradients;  ///< Once they are chained, the gradient of the state that leaves it.

  // The backward pass's scratch.
  float* checkpoints;  ///< [chunks, blocks of channels, padded states * kBlockChannels].
  /// [batch * time, blocks of channels, 2, padded states]: terms of the gradients of B and C.
  float* token_partials;
  /// [sequences or slots, channels, states + 2]: terms of the gradients of A, D and delta_bias.
  Operand channel_partials;

  [[nodiscard]] constexpr i64 group_blocks() const {
    return (group_channels + kBlockChannels - 1) / kBlockChannels;
  }
  [[nodiscard]] constexpr i64 channel_blocks() const { return groups * group_blocks(); }
};

}  // namespace structjit::kernels::selective_scan
