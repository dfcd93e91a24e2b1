#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include <structjit/call.hpp>
#include <structjit/scan.hpp>

// The short depthwise convolution of state-space models. Data is [batch, time, channels] in any
// strides, and states are [sequences, taps - 1, channels], oldest first. The weight, the bias and
// the states are T or, beside 16-bit data, float.
namespace structjit {

template <class T>
struct CausalConvOptions {
  StateView<const T> bias{};  ///< [channels].
  bool silu = false;
  /// The inputs before each sequence. Without it they are 0.
  StateView<const T> initial{};
  /// [sequences + 1]. They cut a batch of 1 into sequences; tokens in none get 0.
  std::optional<TensorView<const std::int32_t>> offsets{};
  /// Receives each sequence's last inputs. It may be the same view as `initial`.
  StateView<T> final_state{};
};

template <class T>
struct CausalConvBackwardOptions {
  /// These four are as in the forward call.
  StateView<const T> bias{};
  bool silu = false;
  StateView<const T> initial{};
  std::optional<TensorView<const std::int32_t>> offsets{};
  /// The gradient of the final state.
  StateView<const T> grad_final{};
  /// Each of these that is given receives the gradient of its tensor, in that tensor's type.
  StateView<T> grad_weight{};
  StateView<T> grad_bias{};
  StateView<T> grad_initial{};
};

template <class T>
struct CausalConvStepOptions {
  StateView<const T> bias{};
  bool silu = false;
  /// [batch]: each row's place in the pool, all different. A negative one is padding, which gets 0.
  std::optional<TensorView<const std::int32_t>> slots{};
};

/// y[t] = bias + the sum of weight[i] * x[t - taps + 1 + i], for each channel. `weight` is
/// [channels, taps], with at most 8 taps.
template <class T, detail::Holds<T> X, detail::HoldsOrWidens<T> Weight>
void causal_conv1d(const Stream& stream, const TensorView<X>& x, const TensorView<Weight>& weight,
                   const TensorView<T>& y,
                   const CausalConvOptions<std::type_identity_t<T>>& options = {}) {
  detail::call(stream, "causal_conv1d",
               {{"x", x},
                {"weight", weight},
                {"bias", options.bias.get()},
                {"initial", options.initial.get()},
                {"offsets", options.offsets},
                {"y", y},
                {"final_state", options.final_state.get()},
                {"activation", options.silu}});
}

template <class T, detail::Holds<T> GradY, detail::Holds<T> X, detail::HoldsOrWidens<T> Weight>
void causal_conv1d_backward(
    const Stream& stream, const TensorView<GradY>& grad_y, const TensorView<X>& x,
    const TensorView<Weight>& weight, const TensorView<T>& grad_x,
    const CausalConvBackwardOptions<std::type_identity_t<T>>& options = {}) {
  detail::call(stream, "causal_conv1d_backward",
               {{"x", x},
                {"weight", weight},
                {"bias", options.bias.get()},
                {"initial", options.initial.get()},
                {"offsets", options.offsets},
                {"activation", options.silu},
                {"grad_x", grad_x},
                {"grad_weight", options.grad_weight.get()},
                {"grad_bias", options.grad_bias.get()},
                {"grad_initial", options.grad_initial.get()},
                {"grad_y", grad_y},
                {"grad_final_state", options.grad_final.get()}});
}

/// Continues from `state`, a pool of [slots, taps - 1 or more, channels], and shifts `x` into it.
/// `x` and `y` are [batch, channels], or [batch, time, channels] for a few steps.
template <class T, detail::HoldsOrWidens<T> State, detail::Holds<T> X,
          detail::HoldsOrWidens<T> Weight>
  requires(!std::is_const_v<State>)
void causal_conv1d_step(const Stream& stream, const TensorView<State>& state,
                        const TensorView<X>& x, const TensorView<Weight>& weight,
                        const TensorView<T>& y,
                        const CausalConvStepOptions<std::type_identity_t<T>>& options = {}) {
  detail::call(stream, "causal_conv1d_step",
               {{"state", state},
                {"x", x},
                {"weight", weight},
                {"bias", options.bias.get()},
                {"slots", options.slots},
                {"y", y},
                {"activation", options.silu}});
}

}  // namespace structjit
