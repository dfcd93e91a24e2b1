#pragma once

#include "causal_conv/filter.hpp"

// The kernels that write states. They take each sequence's channels alone, in any strides.
namespace structjit::kernels::causal_conv {

/// Some channels of one sequence, whose steps before the first are those of its initial state.
template <class Config>
class SequenceEnds {
  using Taps = Filter<Config, Config::kLanes>;
  using Value = typename Taps::Value;
  using Window = typename Taps::Window;
  static constexpr int kHalo = Taps::kHalo;

 public:
  SequenceEnds(const Arguments& arguments, i64 index, i64 pack)
      : arguments_(arguments),
        own_(arguments.sequences.at(index)),
        state_(arguments.sequences.state_of(index)),
        channels_(pack * Config::kLanes, arguments.channels) {}

  /// Oldest first, so it may overwrite the initial state.
  void write_final_state() const {
    for (i64 i = 0; i < arguments_.history; ++i)
      write(arguments_.result_state, state_, i, input(own_.end - arguments_.history + i));
  }

  void take_steps() const {
    if (state_ < 0) {
      for (i64 step = 0; step < own_.end; ++step)
        write(arguments_.result, own_.row, step, Value(0.0F));
      return;
    }
    const Taps filter(arguments_, channels_);
    Window window = window_before(0);
#pragma unroll 1
    for (i64 step = 0; step < own_.end; ++step) {
      window.push(input(step));
      write(arguments_.result, own_.row, step, filter.output(window));
    }
    write_final_state();
  }

  /// The walks know of neither. The last steps of grad_x are made again, to be rounded only once.
  void write_gradients_through_states() const {
    const Taps filter(arguments_, channels_);
    if (arguments_.result_state.data != nullptr)
      write_gradients(filter, own_.begin - kHalo, own_.begin);
    if (arguments_.grad_final.data != nullptr)
      write_gradients(filter, largest(own_.end - kHalo, own_.begin), own_.end);
  }

 private:
  Value read(const Operand& from, i64 row, i64 step) const {
    return channels_.read(from, 2, from.offset(row, step));
  }
  void write(const Operand& to, i64 row, i64 step, Value value) const {
    channels_.write(to, 2, to.offset(row, step), value);
  }

  Value input(i64 step) const {
    return step >= own_.begin
               ? read(arguments_.x, own_.row, step)
               : read(arguments_.initial, state_, arguments_.history + step - own_.begin);
  }

  Window window_before(i64 step) const {
    Window window;
#pragma unroll
    for (int i = kHalo; i > 0; --i) window.push(input(step - i));
    return window;
  }

  void write_gradients(const Taps& filter, i64 first, i64 last) const {
    const i64 start = largest(first, own_.begin);
    Window window = window_before(start);
    Window gradients;
#pragma unroll 1
    for (i64 step = start; step < last + kHalo; ++step) {
      Value gradient(0.0F);
      if (step < own_.end) {
        window.push(input(step));
        gradient = filter.preactivation_gradient(window, read(arguments_.grad_y, own_.row, step));
      }
      gradients.push(gradient);
      const i64 whole = step - kHalo;
      if (whole < first) continue;
      Value sum = filter.input_gradient(gradients);
      if (step >= own_.end) sum = sum + read(arguments_.grad_final, state_, step - own_.end);
      if (whole < own_.begin) {
        write(arguments_.result_state, state_, step - own_.begin, sum);
      } else {
        write(arguments_.result, own_.row, whole, sum);
      }
    }
  }

  const Arguments& arguments_;
  channelwise::Sequence own_;
  i64 state_;
  typename Taps::Channels channels_;
};

/// A whole step call, or what follows the walks of either pass.
template <class Config>
struct States {
  using Arguments = causal_conv::Arguments;

#ifdef __CUDACC__
  static constexpr int kThreads = kBlockThreads;

  static void run(const Arguments& arguments) {
    run(arguments, i64{blockIdx.x} * kThreads + threadIdx.x);
  }
#endif

  static void run(const Arguments& arguments, i64 number) {
    const i64 index = number / arguments.packs;
    if (index >= arguments.sequences.count) return;
    const SequenceEnds<Config> ends(arguments, index, number % arguments.packs);
    if constexpr (Config::kStep) {
      ends.take_steps();
    } else if constexpr (Config::kBackward) {
      ends.write_gradients_through_states();
    } else {
      ends.write_final_state();
    }
  }
};

}  // namespace structjit::kernels::causal_conv
