#pragma once

#include "linear_attention/cuda/chunk.hpp"

namespace structjit::kernels::linear_attention {

/// Turns a chunk's Terms into the gradients of beta and of a log decay for each head, or of what
/// Mamba-2 makes those from. A block has one chunk and head, and a thread for each step.
template <class Config>
struct GateGradients {
  using Arguments = ChunkArguments;
  using Data = typename Config::Data;
  static constexpr Shape kShape = Config::kShape;
  static constexpr int kChunk = kShape.chunk;
  static constexpr int kThreads = kChunk;
  static constexpr bool kChannelDecay = kShape.channel_decay != 0;

  static void run(const Arguments& arguments) {
    const Piece chunk(arguments.sequences, arguments.chunks, blockIdx.x / arguments.heads);
    if (!chunk.has_steps()) return;
    const int head = blockIdx.x % arguments.heads;
    const i64 step = chunk.begin + threadIdx.x;
    const auto write = [&](const Operand& to, float value) {
      if (to.data != nullptr && step < chunk.end)
        write_element<Data>(to.data, to.offset(chunk.row, step, head), to.wide, value);
    };
    if constexpr (kChannelDecay) {
      write(arguments.grad_beta, sum_of(arguments, kOwn, threadIdx.x));
    } else {
      Gate gate;
      if (step < chunk.end) gate = Gate::of<Data, false>(arguments, chunk.row, step, head);
      auto [grad_beta, grad_decay] = gradients(arguments);
      if (step >= chunk.end || gate.log_decay == kLeastLogDecay) grad_decay = 0;
      write(arguments.grad_log_decay, grad_decay);
      if (arguments.step_size.rates.data != nullptr) {
        grad_beta =
            step < chunk.end ? gate.beta_slope * (grad_beta + gate.rate * grad_decay) : 0.0F;
        grad_decay *= gate.beta;
      }
      write(arguments.grad_beta, grad_beta);
      if (arguments.gate_terms != nullptr)
        sum_over_steps(arguments.gate_terms + 2 * i64{blockIdx.x}, grad_decay, grad_beta);
    }
  }

  /// Over the slices of the keys.
  static float sum_of(const Arguments& arguments, int array, int index) {
    constexpr int kSlices = kShape.keys / kShape.key_slice();
    constexpr int kFloats = term_arrays(kShape) * kChunk;
    const float* own = arguments.terms + i64{blockIdx.x} * (kSlices * kFloats) + array * kChunk;
    float sum = 0;
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) sum += own[slice * kFloats + index];
    return sum;
  }

  /// Of beta, and of the log decay.
  static float2 gradients(const Arguments& arguments) {
    __shared__ float2 terms[kChunk];
    const int step = threadIdx.x;
    const Factors<Data, kChunk> factors{arguments.factors + i64{blockIdx.x} * (kFactors * kChunk)};
    float exponent = factors[kLogDecay][kChunk - 1] - factors[kLogDecay][step];
    if constexpr (!kIs16Bit<Data>)
      exponent += factors[kLogDecayLow][kChunk - 1] - factors[kLogDecayLow][step];
    const float exit =
        sum_of(arguments, kExit, step) * factors[kRead][step] * exp2_approx(exponent);
    float columns = 0;
    float carried = 0;
#pragma unroll
    for (int warp = 0; warp < kShape.warps(); ++warp) {
      columns += sum_of(arguments, kColumns + warp, step);
      carried += sum_of(arguments, kCarried, warp);
    }
    const float beta = factors[kBeta][step];
    const float grad_beta = sum_of(arguments, kOwn, step) + columns + exit;
    terms[step] = {sum_of(arguments, kRows, step) - beta * columns, beta * exit};
    __syncthreads();
    float grad_decay = 0;
#pragma unroll 16
    for (int i = kChunk - 1; i >= 0; --i) grad_decay += i >= step ? terms[i].x : terms[i].y;
    return {grad_beta, grad_decay + carried * exp2_approx(factors[kLogDecay][kChunk - 1])};
  }

  static void sum_over_steps(float* to, float first, float second) {
    __shared__ float terms[2][kChunk];
    terms[0][threadIdx.x] = first;
    terms[1][threadIdx.x] = second;
    __syncthreads();
    if (threadIdx.x >= 2) return;
    float sum = 0;
#pragma unroll 16
    for (const float term : terms[threadIdx.x]) sum += term;
    to[threadIdx.x] = sum;
  }
};

}  // namespace structjit::kernels::linear_attention
