#pragma once

#include "causal_conv/arguments.hpp"
#include "kit/channelwise/channels.hpp"

namespace structjit::kernels::causal_conv {

/// The taps and the bias of N channels, in registers.
template <class Config, int N>
struct Filter {
  static constexpr int kTaps = Config::kTaps;
  static constexpr int kHalo = kTaps - 1;
  using Channels = channelwise::Channels<typename Config::Data, N>;
  using Value = Vector<float, N>;

  /// The latest kTaps values, oldest first.
  struct Window {
    Value at[kTaps];

    Window() {
#pragma unroll
      for (Value& value : at) value = Value(0.0F);
    }

    void push(Value newest) {
#pragma unroll
      for (int i = 0; i < kHalo; ++i) at[i] = at[i + 1];
      at[kHalo] = newest;
    }
  };

  Value taps[kTaps];
  Value bias;

  Filter(const Arguments& arguments, const Channels& channels)
      : bias(channels.read(arguments.bias, 0)) {
    channels.read_each(arguments.weight, 0, 0, arguments.weight.strides[1], taps);
  }

  Value preactivation(const Window& x) const {
    Value sum = bias;
#pragma unroll
    for (int i = 0; i < kTaps; ++i) sum = multiply_add(taps[i], x.at[i], sum);
    return sum;
  }

  Value output(const Window& x) const {
    return Config::kSilu ? channelwise::silu(preactivation(x)) : preactivation(x);
  }

  Value preactivation_gradient(const Window& x, Value grad_y) const {
    return Config::kSilu ? grad_y * channelwise::silu_slope(preactivation(x)) : grad_y;
  }

  /// For the step of the oldest of these gradients of preactivations.
  Value input_gradient(const Window& gradients) const {
    Value sum = taps[kHalo] * gradients.at[0];
#pragma unroll
    for (int i = 1; i < kTaps; ++i) sum = multiply_add(taps[kHalo - i], gradients.at[i], sum);
    return sum;
  }
};

}  // namespace structjit::kernels::causal_conv
