#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include <structjit/call.hpp>

// Mamba's selective scan. For each channel, with dt = delta + delta_bias, perhaps through softplus:
//   h = exp(dt * A) * h + dt * u * B,   y = (C . h + D * u) * silu(z).
namespace structjit {

namespace detail {
/// Float, unless the data's type is given at run time.
template <class T>
using FloatBeside = std::conditional_t<std::is_void_v<T>, void, float>;
}  // namespace detail

/// In a step call there is no axis of time.
template <class T>
struct SelectiveScanInputs {
  using Floats = TensorView<const detail::FloatBeside<T>>;

  TensorView<const T> u;      ///< [batch, time, channels].
  TensorView<const T> delta;  ///< Like u.
  Floats a;                   ///< [channels, states], with at most 256 states.
  TensorView<const T> b;      ///< [batch, time, states] or [batch, time, groups, states].
  TensorView<const T> c;      ///< Like b.
  std::optional<Floats> d{};  ///< [channels].
  std::optional<TensorView<const T>> z{};  ///< Like u.
  std::optional<Floats> delta_bias{};      ///< [channels].
  bool delta_softplus = false;
};

/// Each one that is given receives the gradient of the input of its name.
template <class T>
struct SelectiveScanGradients {
  using Floats = TensorView<detail::FloatBeside<T>>;

  std::optional<TensorView<T>> u{};
  std::optional<TensorView<T>> delta{};
  std::optional<Floats> a{};
  std::optional<TensorView<T>> b{};
  std::optional<TensorView<T>> c{};
  std::optional<Floats> d{};
  std::optional<TensorView<T>> z{};
  std::optional<Floats> delta_bias{};
  std::optional<Floats> initial{};
};

/// States are [sequences, channels, states].
template <class T>
struct SelectiveScanOptions {
  std::optional<TensorView<const detail::FloatBeside<T>>> initial{};
  /// [sequences + 1]. They cut a batch of 1 into sequences; tokens in none get 0.
  std::optional<TensorView<const std::int32_t>> offsets{};
  /// It may be the same view as `initial`.
  std::optional<TensorView<detail::FloatBeside<T>>> final_state{};
};

template <class T>
struct SelectiveScanBackwardOptions {
  /// These two are as in the forward call.
  std::optional<TensorView<const detail::FloatBeside<T>>> initial{};
  std::optional<TensorView<const std::int32_t>> offsets{};
  /// The gradient of the final state.
  std::optional<TensorView<const detail::FloatBeside<T>>> grad_final{};
};

namespace detail {

template <class T>
void call_selective_scan(const Stream& stream, const char* operation,
                         const SelectiveScanInputs<T>& inputs, std::initializer_list<Arg> others) {
  call(stream, operation,
       {{"u", inputs.u},
        {"delta", inputs.delta},
        {"A", inputs.a},
        {"B", inputs.b},
        {"C", inputs.c},
        {"D", inputs.d},
        {"z", inputs.z},
        {"delta_bias", inputs.delta_bias},
        Arg::group(others),
        {"delta_softplus", inputs.delta_softplus}});
}

}  // namespace detail

template <class T>
void selective_scan(const Stream& stream,
                    const SelectiveScanInputs<std::type_identity_t<T>>& inputs,
                    const TensorView<T>& y,
                    const SelectiveScanOptions<std::type_identity_t<T>>& options = {}) {
  detail::call_selective_scan(stream, "selective_scan", inputs,
                              {{"initial", options.initial},
                               {"offsets", options.offsets},
                               {"y", y},
                               {"final_state", options.final_state}});
}

/// It recomputes the states, so it needs nothing from the forward call.
template <class GradY, class T = std::remove_const_t<GradY>>
void selective_scan_backward(
    const Stream& stream, const TensorView<GradY>& grad_y,
    const SelectiveScanInputs<std::type_identity_t<T>>& inputs,
    const SelectiveScanGradients<std::type_identity_t<T>>& gradients,
    const SelectiveScanBackwardOptions<std::type_identity_t<T>>& options = {}) {
  detail::call_selective_scan(stream, "selective_scan_backward", inputs,
                              {{"initial", options.initial},
                               {"offsets", options.offsets},
                               {"grad_u", gradients.u},
                               {"grad_delta", gradients.delta},
                               {"grad_A", gradients.a},
                               {"grad_B", gradients.b},
                               {"grad_C", gradients.c},
                               {"grad_D", gradients.d},
                               {"grad_z", gradients.z},
                               {"grad_delta_bias", gradients.delta_bias},
                               {"grad_initial", gradients.initial},
                               {"grad_y", grad_y},
                               {"grad_final_state", options.grad_final}});
}

/// One step, in place on `state`: a pool of [slots, channels, states]. `slots` has each row's place
/// in it, all different. A negative one is padding, which gets 0.
template <class T, detail::HoldsOrWidens<T> State>
  requires(!std::is_const_v<State>)
void selective_scan_step(const Stream& stream, const TensorView<State>& state,
                         const SelectiveScanInputs<std::type_identity_t<T>>& inputs,
                         const TensorView<T>& y,
                         const std::optional<TensorView<const std::int32_t>>& slots = {}) {
  detail::call_selective_scan(stream, "selective_scan_step", inputs,
                              {{"state", state}, {"slots", slots}, {"y", y}});
}

}  // namespace structjit
