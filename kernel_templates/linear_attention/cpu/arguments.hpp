#pragma once

#include "linear_attention/arguments.hpp"

// What the host passes to the CPU's kernels. The library includes this file too.
namespace structjit::kernels::linear_attention::cpu {

/// Steps are widened this many at a time, and the backward pass keeps one state for as many.
inline constexpr int kChunk = 16;
/// The columns of a state that go through a whole sequence together.
inline constexpr int kPanel = 64;

/// A block takes one part of the heads that share a key head, through one sequence. It adds its
/// terms to arrays of floats that start at 0. Those of gradients that nobody wants are null.
struct BackwardArguments : Arguments {
  int parts;
  float* checkpoints;  ///< [tokens / kChunk, key heads, parts, a panel's columns, K].
  float* q_terms;      ///< [parts, tokens, key heads, K].
  float* k_terms;
  /// [tokens, heads], with K too for a decay by channel. With StepSize they are the rates' terms.
  float* decay_terms;
  float* beta_terms;  ///< [tokens, heads].
  float* skip_terms;  ///< [sequences, heads, V].

  [[nodiscard]] constexpr i64 checkpoint_size() const {
    return i64{smallest(value_width, kPanel)} * key_width;
  }
};

}  // namespace structjit::kernels::linear_attention::cpu
