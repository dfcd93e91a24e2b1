#pragma once

#include "selective_scan/block.hpp"

namespace structjit::kernels::selective_scan {

/// A block's channels are the lanes of a Vector, so B and C are scalars. Within a chunk it takes
/// one element of the state at a time through all the steps.
template <class Config>
class Scan {
  using Data = typename Config::Data;
  using Value = Vector<float, kBlockChannels>;
  static constexpr int kStates = Config::kStates;

 public:
  using Arguments = selective_scan::Arguments;

  static void run(const Arguments& arguments, i64 number) {
    Scan scan(arguments, number);
    scan.clear_unused_steps();
    if (scan.block_.state < 0) return;
    scan.forward();
    if constexpr (Config::kBackward) scan.backward();
  }

 private:
  struct Chunk {
    i64 start;
    int steps;
    Value u[kChunk];
    Value delta[kChunk];  ///< With its bias.
    Value dt[kChunk];
    Value y[kChunk];
    float b[kStates][kChunk];
    float c[kStates][kChunk];
  };

  Scan(const Arguments& arguments, i64 number)
      : arguments_(arguments),
        block_(arguments, number),
        channels_(block_.first_channel, block_.end_channel),
        skip_(channels_.read(arguments.d, 0)),
        bias_(channels_.read(arguments.delta_bias, 0)) {
    for (int n = 0; n < arguments.states; ++n)
      rates_[n] = finite_rate(channels_.read(arguments.a, 0, arguments.a.offset(0, n)));
  }

  void read(const Operand& from, const Chunk& chunk, Value* steps) const {
    channels_.read_steps(from, block_.own.row, chunk.start, chunk.steps, steps);
  }
  void write(const Operand& to, const Chunk& chunk, const Value* steps) const {
    channels_.write_steps(to, block_.own.row, chunk.start, chunk.steps, steps);
  }
  void read_state(const Operand& from, Value* state) const {
    for (int n = 0; n < arguments_.states; ++n)
      state[n] = channels_.read(from, 1, from.offset(block_.state, 0, n));
  }
  void write_state(const Operand& to, const Value* state, i64 count) const {
    for (int n = 0; n < count; ++n) channels_.write(to, 1, to.offset(block_.state, 0, n), state[n]);
  }

  void clear_unused_steps() const {
    block_.for_each_unused_step([&](i64 step) {
      const auto clear = [&](const Operand& to) {
        channels_.write(to, 2, to.offset(block_.own.row, step), Value(0.0F));
      };
      clear(arguments_.result);
      if constexpr (Config::kBackward) {
        clear(arguments_.grad_delta);
        clear(arguments_.grad_z);
        __builtin_memset(block_.token_partials(step), 0, 2 * kStates * sizeof(float));
      }
    });
  }

  void load(i64 number, Chunk& chunk) const {
    chunk.start = block_.start_of(number);
    chunk.steps = block_.steps_in(number);
    read(arguments_.u, chunk, chunk.u);
    read(arguments_.delta, chunk, chunk.delta);
    for (int i = 0; i < chunk.steps; ++i) {
      const i64 step = chunk.start + i;
      chunk.delta[i] += bias_;
      chunk.dt[i] = arguments_.softplus ? softplus(chunk.delta[i]) : chunk.delta[i];
      chunk.y[i] = arguments_.d.data != nullptr ? skip_ * chunk.u[i] : Value(0.0F);
      const auto element = [&](const Operand& of, int n) {
        const i64 offset = of.offset(block_.own.row, step, block_.group) + n * of.strides[3];
        return widen(static_cast<const Data*>(of.data)[offset]);
      };
      for (int n = 0; n < arguments_.states; ++n) {
        chunk.b[n][i] = element(arguments_.b, n);
        chunk.c[n][i] = element(arguments_.c, n);
      }
    }
  }

  /// In the backward pass it writes only the checkpoints.
  [[gnu::flatten]] void forward() const {
    Value state[kStates];
    read_state(arguments_.initial, state);
    Chunk chunk;
    for (i64 number = 0; number < block_.chunks(); ++number) {
      if constexpr (Config::kBackward) {
        __builtin_memcpy(block_.checkpoint(number), state, arguments_.states * sizeof(Value));
        if (number + 1 == block_.chunks()) break;
      }
      load(number, chunk);
      for (int n = 0; n < arguments_.states; ++n) {
        Value h = state[n];
#pragma nounroll
        for (int i = 0; i < chunk.steps; ++i) {
          h = exponential(chunk.dt[i] * rates_[n]) * h + chunk.dt[i] * chunk.u[i] * chunk.b[n][i];
          if constexpr (!Config::kBackward) chunk.y[i] += h * chunk.c[n][i];
        }
        state[n] = h;
      }
      if constexpr (!Config::kBackward) {
        Value z[kChunk];
        read(arguments_.z, chunk, z);
        for (int i = 0; i < chunk.steps && arguments_.z.data != nullptr; ++i)
          chunk.y[i] *= channelwise::silu(z[i]);
        write(arguments_.result, chunk, chunk.y);
      }
    }
    if constexpr (!Config::kBackward)
      write_state(arguments_.result_state, state, arguments_.states);
  }

  template <int N>
  static float sum_of_lanes(Vector<float, N> value) {
    if constexpr (N == 2) {
      return value[0] + value[1];
    } else {
      return sum_of_lanes<N / 2>(value.lo + value.hi);
    }
  }

  [[gnu::flatten]] void backward() const {
    const i64 states = arguments_.states;
    Value grad_state[kStates];
    read_state(arguments_.grad_final, grad_state);
    Value sums[kStates + 2]{};
    Chunk chunk;
    for (i64 number = block_.chunks() - 1; number >= 0; --number) {
      load(number, chunk);
      Value grad_y[kChunk];  // Before the gate.
      Value grad_dt[kChunk]{};
      Value grad_input[kChunk]{};  // Of dt * u.
      Value z[kChunk];
      Value grad_z[kChunk];  // At first, that of the gated output.
      read(arguments_.z, chunk, z);
      read(arguments_.grad_y, chunk, grad_z);
      for (int i = 0; i < chunk.steps; ++i)
        grad_y[i] = arguments_.z.data != nullptr ? grad_z[i] * channelwise::silu(z[i]) : grad_z[i];

      for (int n = 0; n < states; ++n) {
        Value decay[kChunk];
        Value h[kChunk + 1];
        h[0] = load_bytes<Value>(block_.checkpoint(number) + n * kBlockChannels);
#pragma nounroll
        for (int i = 0; i < chunk.steps; ++i) {
          decay[i] = exponential(chunk.dt[i] * rates_[n]);
          h[i + 1] = decay[i] * h[i] + chunk.dt[i] * chunk.u[i] * chunk.b[n][i];
          chunk.y[i] += h[i + 1] * chunk.c[n][i];
        }
        Value grad_h = grad_state[n];
        Value grad_rate(0.0F);
#pragma nounroll
        for (int i = chunk.steps - 1; i >= 0; --i) {
          grad_h += grad_y[i] * chunk.c[n][i];
          float* partials = block_.token_partials(chunk.start + i);
          partials[n] = sum_of_lanes<kBlockChannels>(grad_h * chunk.dt[i] * chunk.u[i]);
          partials[kStates + n] = sum_of_lanes<kBlockChannels>(grad_y[i] * h[i + 1]);
          grad_input[i] += grad_h * chunk.b[n][i];
          grad_h *= decay[i];
          const Value grad_exponent = grad_h * h[i];
          grad_dt[i] += grad_exponent * rates_[n];
          grad_rate += grad_exponent * chunk.dt[i];
        }
        grad_state[n] = grad_h;
        sums[n] += grad_rate;
      }

      Value grad_skip(0.0F);
      Value grad_bias(0.0F);
      Value grad_u[kChunk];
      Value grad_delta[kChunk];
      for (int i = 0; i < chunk.steps; ++i) {
        grad_u[i] = grad_input[i] * chunk.dt[i] + skip_ * grad_y[i];
        grad_delta[i] = grad_dt[i] + grad_input[i] * chunk.u[i];
        if (arguments_.softplus) grad_delta[i] *= logistic(chunk.delta[i]);
        if (arguments_.grad_z.data != nullptr)
          grad_z[i] *= chunk.y[i] * channelwise::silu_slope(z[i]);
        grad_skip += grad_y[i] * chunk.u[i];
        grad_bias += grad_delta[i];
      }
      write(arguments_.result, chunk, grad_u);
      write(arguments_.grad_delta, chunk, grad_delta);
      write(arguments_.grad_z, chunk, grad_z);
      sums[states] += grad_skip;
      sums[states + 1] += grad_bias;
    }
    write_state(arguments_.result_state, grad_state, states);
    write_state(arguments_.channel_partials, sums, states + 2);
  }

  const Arguments& arguments_;
  Block<kStates> block_;
  channelwise::Channels<Data, kBlockChannels> channels_;
  Value skip_;
  Value bias_;
  Value rates_[kStates];
};

}  // namespace structjit::kernels::selective_scan
