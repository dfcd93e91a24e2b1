#pragma once

#include "kit/channelwise/channels.hpp"
#include "linear_attention/cpu/arguments.hpp"

// Reads and writes operands of any type and strides as floats, 16 at a time.
namespace structjit::kernels::linear_attention::cpu {

using Run = Vector<float, kWidthStep>;
template <class Data>
using Runs = channelwise::Channels<Data, kWidthStep>;

inline Run load_run(const float* from) { return load_lanes<kWidthStep>(from); }
inline void store_run(float* to, Run value) { store_lanes<kWidthStep>(to, value); }

template <int N>
float sum_of_lanes(Vector<float, N> value) {
  if constexpr (N == 2) {
    return value[0] + value[1];
  } else {
    return sum_of_lanes<N / 2>(value.lo + value.hi);
  }
}

template <int kWidth>
float dot(const float* a, const float* b) {
  Run sum(0.0F);
  for (int i = 0; i < kWidth; i += kWidthStep) sum += load_run(a + i) * load_run(b + i);
  return sum_of_lanes<kWidthStep>(sum);
}

/// `count` elements along `axis`, from `offset`. What is absent reads as 0.
template <class Data>
[[gnu::noinline]] void read_line(const Operand& from, int axis, i64 offset, int count, float* to) {
  for (int i = 0; i < count; i += kWidthStep)
    store_run(to + i, Runs<Data>(i, count).read(from, axis, offset));
}

template <class Data>
[[gnu::noinline]] void write_line(const Operand& to, int axis, i64 offset, int count,
                                  const float* from) {
  for (int i = 0; i < count; i += kWidthStep)
    Runs<Data>(i, count).write(to, axis, offset, load_run(from + i));
}

/// Reads a query or a key. Returns what `normalize` multiplied it by.
template <class Data, int kWidth>
float read_key(const Operand& from, i64 offset, bool normalize, float* to) {
  read_line<Data>(from, 3, offset, kWidth, to);
  if (!normalize) return 1;
  const float factor = 1 / __builtin_sqrtf(dot<kWidth>(to, to) + kNormEpsilon);
  for (int i = 0; i < kWidth; ++i) to[i] *= factor;
  return factor;
}

/// One head's, for up to 16 steps as lanes.
template <class Data>
struct Gates {
  Run beta;
  Run log_decay;  ///< Not that of a decay by channel.
  Run slope;      ///< Of beta by the raw step size.
  float rate;

  void read(const Arguments& arguments, i64 row, i64 start, i64 end, int head) {
    const auto steps = [&](const Operand& from) {
      return Runs<Data>(start, end).read(from, 1, from.offset(row, 0, head));
    };
    const auto constant = [&](const Operand& from) {
      return from.data != nullptr ? static_cast<const float*>(from.data)[from.offset(head)] : 0;
    };
    const StepSize& size = arguments.step_size;
    beta = arguments.beta.data != nullptr ? steps(arguments.beta) : Run(1.0F);
    if (size.rates.data == nullptr) {
      log_decay = steps(arguments.log_decay);
      return;
    }
    const Run raw = beta + constant(size.bias);
    const Run unlimited = size.softplus ? channelwise::softplus(raw) : raw;
    beta = larger_or_nan(unlimited, Run(size.least));
    beta = beta > size.most ? Run(size.most) : beta;
    slope = beta != unlimited ? Run(0.0F) : size.softplus ? logistic(raw) : Run(1.0F);
    rate = channelwise::finite_rate(constant(size.rates));
    log_decay = beta * rate;
  }
};

/// scale S^T q + D v, before the gate.
inline Run ungated(const Arguments& arguments, Run read_out, Run skip, Run v) {
  const Run scaled = arguments.scale * read_out;
  return arguments.skip.data != nullptr ? scaled + skip * v : scaled;
}

/// Turns `count` columns of S^T q into y, from the column `first`.
template <class Data>
void write_output(const Arguments& arguments, i64 row, i64 step, int head, int first, int count,
                  const float* read_out, const float* v) {
  for (int i = 0; i < count; i += kWidthStep) {
    const Runs<Data> run(first + i, first + count);
    const Run skip = run.read(arguments.skip, 1, arguments.skip.offset(head));
    Run y = ungated(arguments, load_run(read_out + i), skip, load_run(v + i));
    if (arguments.z.data != nullptr)
      y *= channelwise::silu(run.read(arguments.z, 3, arguments.z.offset(row, step, head)));
    run.write(arguments.y, 3, arguments.y.offset(row, step, head), y);
  }
}

template <class Data>
void clear_output(const Operand& to, i64 row, i64 step, int head, int first, int count) {
  for (int i = 0; i < count; i += kWidthStep)
    Runs<Data>(first + i, first + count).write(to, 3, to.offset(row, step, head), Run(0.0F));
}

}  // namespace structjit::kernels::linear_attention::cpu
