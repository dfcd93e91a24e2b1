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

  Value read(const Operand& from, i64 step) const {
    return channels_.read(from, 2, from.offset(block_.own.row, step));
  }
  void write(const Operand& to, i64 step, Value value) const {
    channels_.write(to, 2, to.offset(block_.own.row, step), value);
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
      write(arguments_.result, step, Value(0.0F));
      if constexpr (Config::kBackward) {
        write(arguments_.grad_delta, step, Value(0.0F));
        write(arguments_.grad_z, step, Value(0.0F));
        __builtin_memset(block_.token_partials(step), 0, 2 * kStates * sizeof(float));
      }
    });
  }

  void load(i64 number, Chunk& chunk) const {
    chunk.start = block_.start_of(number);
    chunk.steps = block_.steps_in(number);
    for (int i = 0; i < chunk.steps; ++i) {
      const i64 step = chunk.start + i;
      const Value raw = read(arguments_.delta, step) + bias_;
      chunk.dt[i] = arguments_.softplus ? softplus(raw) : raw;
      chunk.u[i] = read(arguments_.u, step);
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
      for (int i = 0; i < chunk.steps && !Config::kBackward; ++i) {
        const i64 step = chunk.start + i;
        if (arguments_.z.data != nullptr) chunk.y[i] *= channelwise::silu(read(arguments_.z, step));
        write(arguments_.result, step, chunk.y[i]);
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
      for (int i = 0; i < chunk.steps; ++i) {
        grad_y[i] = read(arguments_.grad_y, chunk.start + i);
        if (arguments_.z.data != nullptr)
          grad_y[i] *= channelwise::silu(read(arguments_.z, chunk.start + i));
      }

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
      for (int i = 0; i < chunk.steps; ++i) {
        const i64 step = chunk.start + i;
        Value grad_delta = grad_dt[i] + grad_input[i] * chunk.u[i];
        if (arguments_.softplus) grad_delta *= logistic(read(arguments_.delta, step) + bias_);
        write(arguments_.grad_delta, step, grad_delta);
        write(arguments_.result, step, grad_input[i] * chunk.dt[i] + skip_ * grad_y[i]);
        if (arguments_.grad_z.data != nullptr) {
          const Value slope = channelwise::silu_slope(read(arguments_.z, step));
          write(arguments_.grad_z, step, read(arguments_.grad_y, step) * chunk.y[i] * slope);
        }
        grad_skip += grad_y[i] * chunk.u[i];
        grad_bias += grad_delta;
      }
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
