#pragma once

#include "kit/channelwise/arguments.hpp"

// A call of linear attention, as both back ends take it. The library includes this file too.
//
// Each sequence and value head has a state S of K by V. For each step, with a log decay g:
//   S = exp(g) S,   e = v - delta S^T k,   S += beta k e^T,   y = (scale S^T q + D v) silu(z).
namespace structjit::kernels::linear_attention {

using channelwise::Operand;

inline constexpr int kWidthStep = 16;
inline constexpr int kMostWidth = 256;
/// `normalize` divides by the root of the sum of squares plus this.
inline constexpr float kNormEpsilon = 1e-6F;

/// Mamba-2's prologue, if `rates` is given. The operand `beta` then holds raw step sizes:
/// beta = clamp(softplus(raw + bias), least, most), and g = beta * rates.
struct StepSize {
  Operand rates;  ///< [heads].
  Operand bias;   ///< [heads].
  bool softplus;
  float least;
  float most;
};

/// Data is [batch, time, heads, width], and states are [sequences, heads, K, V]. On a GPU the rows
/// of data are contiguous and start at multiples of 16 bytes, but for a step call's.
struct Arguments {
  channelwise::Sequences sequences;
  int key_heads;  ///< Each serves a run of adjacent heads.
  int heads;
  int key_width;
  int value_width;
  float scale;
  bool normalize;

  Operand q;
  Operand k;
  Operand v;
  /// [batch, time, heads], where a constant has strides of 0, or data of width K.
  Operand log_decay;
  Operand beta;  ///< [batch, time, heads]. It is 1 if absent.
  StepSize step_size;
  Operand skip;  ///< D: [heads, V], with a stride of 0 along V if there is one for each head.
  Operand z;
  Operand initial;
  Operand y;
  Operand final_state;

  // The backward pass reads these two, and writes those of the rest that are given.
  Operand grad_y;
  Operand grad_final;
  Operand grad_q;
  Operand grad_k;
  Operand grad_v;
  Operand grad_log_decay;  ///< Absent for a constant.
  Operand grad_beta;
  Operand grad_z;
  Operand grad_initial;

  [[nodiscard]] constexpr int group() const { return heads / key_heads; }
};

/// A call of length 1. `initial` and `final_state` have the same strides, and may be one pool.
struct StepArguments : Arguments {
  bool delta;
};

/// On a GPU a block of the step takes all the keys, and this many bytes' worth of columns.
inline constexpr int kStepColumnBytes = 128;
inline constexpr int kStepThreads = 128;
inline constexpr int kPackBytes = 16;

}  // namespace structjit::kernels::linear_attention
