#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <type_traits>

#include <structjit/call.hpp>
#include <structjit/scan.hpp>
#include <structjit/selective_scan.hpp>

// Recurrences with a matrix for each head. Widths are multiples of 16, up to 256. The log decay,
// beta and dt are T or, beside 16-bit data, float.
//
// linear_attention, with a log decay g and a state S of K by V:
//   S = exp(g) S,   e = v - delta S^T k,   S += beta k e^T,   y = scale S^T q.
// ssd, which is Mamba-2's scan, with a state h of P by N:
//   h = exp(dt A) h + dt x B^T,   y = (h C + D x) silu(z).
namespace structjit {

/// In a step call there is no axis of time.
template <class T>
struct LinearAttentionInputs {
  TensorView<const T> q;  ///< [batch, time, heads, K].
  TensorView<const T> k;  ///< Like q. Each head serves a run of adjacent value heads.
  TensorView<const T> v;  ///< [batch, time, value heads, V].
  /// [value heads], [batch, time, value heads] or [batch, time, value heads, K].
  StateView<const T> log_decay{};
  StateView<const T> beta{};  ///< [batch, time, value heads].
  bool delta = false;
  std::optional<double> scale{};  ///< 1 / sqrt(K) by default.
  /// First divides each query and key by sqrt(the sum of its squares + 1e-6).
  bool normalize_qk = false;
};

/// Each one that is given receives the gradient of the input of its name, and has its type.
template <class T>
struct LinearAttentionGradients {
  std::optional<TensorView<T>> q{};
  std::optional<TensorView<T>> k{};
  std::optional<TensorView<T>> v{};
  StateView<T> log_decay{};
  StateView<T> beta{};
  std::optional<TensorView<detail::FloatBeside<T>>> initial{};
};

/// In a step call there is no axis of time.
template <class T>
struct SsdInputs {
  using Floats = TensorView<const detail::FloatBeside<T>>;

  TensorView<const T> x;      ///< [batch, time, heads, P].
  StateView<const T> dt;      ///< [batch, time, heads].
  Floats a;                   ///< [heads].
  TensorView<const T> b;      ///< [batch, time, groups, N], for runs of adjacent heads.
  TensorView<const T> c;      ///< Like b.
  std::optional<Floats> d{};  ///< [heads] or [heads, P].
  std::optional<TensorView<const T>> z{};  ///< Like x.
  /// [heads]. It is added to dt first, then comes softplus, and then the limits.
  std::optional<Floats> dt_bias{};
  bool dt_softplus = false;
  double dt_min = 0;
  double dt_max = std::numeric_limits<double>::infinity();
};

template <class T>
struct SsdGradients {
  using Floats = TensorView<detail::FloatBeside<T>>;

  std::optional<TensorView<T>> x{};
  StateView<T> dt{};
  std::optional<Floats> a{};
  std::optional<TensorView<T>> b{};
  std::optional<TensorView<T>> c{};
  std::optional<Floats> d{};
  std::optional<TensorView<T>> z{};
  std::optional<Floats> dt_bias{};
  std::optional<Floats> initial{};
};

/// States are [sequences, value heads, K, V], and for ssd [sequences, heads, P, N].
template <class T>
struct LinearAttentionOptions {
  std::optional<TensorView<const detail::FloatBeside<T>>> initial{};
  /// [sequences + 1]. They cut a batch of 1 into sequences; tokens in none get 0.
  std::optional<TensorView<const std::int32_t>> offsets{};
  /// It must not overlap `initial`.
  std::optional<TensorView<detail::FloatBeside<T>>> final_state{};
};

template <class T>
struct LinearAttentionBackwardOptions {
  /// These two are as in the forward call.
  std::optional<TensorView<const detail::FloatBeside<T>>> initial{};
  std::optional<TensorView<const std::int32_t>> offsets{};
  /// The gradient of the final state.
  std::optional<TensorView<const detail::FloatBeside<T>>> grad_final{};
};

template <class T>
using SsdOptions = LinearAttentionOptions<T>;
template <class T>
using SsdBackwardOptions = LinearAttentionBackwardOptions<T>;

namespace detail {

template <class T>
void call_linear_attention(const Stream& stream, const char* operation,
                           const LinearAttentionInputs<T>& inputs,
                           std::initializer_list<Arg> others) {
  call(stream, operation,
       {{"q", inputs.q},
        {"k", inputs.k},
        {"v", inputs.v},
        {"log_decay", inputs.log_decay.get()},
        {"beta", inputs.beta.get()},
        Arg::group(others),
        {"delta", inputs.delta},
        {"scale", inputs.scale},
        {"normalize_qk", inputs.normalize_qk}});
}

template <class T>
void call_ssd(const Stream& stream, const char* operation, const SsdInputs<T>& inputs,
              std::initializer_list<Arg> others) {
  call(stream, operation,
       {{"x", inputs.x},
        {"dt", inputs.dt.get()},
        {"A", inputs.a},
        {"B", inputs.b},
        {"C", inputs.c},
        {"D", inputs.d},
        {"z", inputs.z},
        {"dt_bias", inputs.dt_bias},
        Arg::group(others),
        {"dt_softplus", inputs.dt_softplus},
        {"dt_min", inputs.dt_min},
        {"dt_max", inputs.dt_max}});
}

}  // namespace detail

template <class T>
void linear_attention(const Stream& stream,
                      const LinearAttentionInputs<std::type_identity_t<T>>& inputs,
                      const TensorView<T>& y,
                      const LinearAttentionOptions<std::type_identity_t<T>>& options = {}) {
  detail::call_linear_attention(stream, "linear_attention", inputs,
                                {{"initial", options.initial},
                                 {"offsets", options.offsets},
                                 {"y", y},
                                 {"final_state", options.final_state}});
}

/// It recomputes the states, so it needs nothing from the forward call.
template <class GradY, class T = std::remove_const_t<GradY>>
void linear_attention_backward(
    const Stream& stream, const TensorView<GradY>& grad_y,
    const LinearAttentionInputs<std::type_identity_t<T>>& inputs,
    const LinearAttentionGradients<std::type_identity_t<T>>& gradients,
    const LinearAttentionBackwardOptions<std::type_identity_t<T>>& options = {}) {
  detail::call_linear_attention(stream, "linear_attention_backward", inputs,
                                {{"initial", options.initial},
                                 {"offsets", options.offsets},
                                 {"grad_q", gradients.q},
                                 {"grad_k", gradients.k},
                                 {"grad_v", gradients.v},
                                 {"grad_log_decay", gradients.log_decay.get()},
                                 {"grad_beta", gradients.beta.get()},
                                 {"grad_initial", gradients.initial},
                                 {"grad_y", grad_y},
                                 {"grad_final_state", options.grad_final}});
}

/// One step, in place on `state`: a pool of [slots, value heads, K, V]. `slots` has each row's
/// place in it, all different. A negative one is padding, which gets 0.
template <class T, detail::HoldsOrWidens<T> State>
  requires(!std::is_const_v<State>)
void linear_attention_step(const Stream& stream, const TensorView<State>& state,
                           const LinearAttentionInputs<std::type_identity_t<T>>& inputs,
                           const TensorView<T>& y,
                           const std::optional<TensorView<const std::int32_t>>& slots = {}) {
  detail::call_linear_attention(stream, "linear_attention_step", inputs,
                                {{"state", state}, {"slots", slots}, {"y", y}});
}

template <class T>
void ssd(const Stream& stream, const SsdInputs<std::type_identity_t<T>>& inputs,
         const TensorView<T>& y, const SsdOptions<std::type_identity_t<T>>& options = {}) {
  detail::call_ssd(stream, "ssd", inputs,
                   {{"initial", options.initial},
                    {"offsets", options.offsets},
                    {"y", y},
                    {"final_state", options.final_state}});
}

template <class GradY, class T = std::remove_const_t<GradY>>
void ssd_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                  const SsdInputs<std::type_identity_t<T>>& inputs,
                  const SsdGradients<std::type_identity_t<T>>& gradients,
                  const SsdBackwardOptions<std::type_identity_t<T>>& options = {}) {
  detail::call_ssd(stream, "ssd_backward", inputs,
                   {{"initial", options.initial},
                    {"offsets", options.offsets},
                    {"grad_x", gradients.x},
                    {"grad_dt", gradients.dt.get()},
                    {"grad_A", gradients.a},
                    {"grad_B", gradients.b},
                    {"grad_C", gradients.c},
                    {"grad_D", gradients.d},
                    {"grad_z", gradients.z},
                    {"grad_dt_bias", gradients.dt_bias},
                    {"grad_initial", gradients.initial},
                    {"grad_y", grad_y},
                    {"grad_final_state", options.grad_final}});
}

/// As linear_attention_step, on a pool of [slots, heads, P, N].
template <class T, detail::HoldsOrWidens<T> State>
  requires(!std::is_const_v<State>)
void ssd_step(const Stream& stream, const TensorView<State>& state,
              const SsdInputs<std::type_identity_t<T>>& inputs, const TensorView<T>& y,
              const std::optional<TensorView<const std::int32_t>>& slots = {}) {
  detail::call_ssd(stream, "ssd_step", inputs, {{"state", state}, {"slots", slots}, {"y", y}});
}

}  // namespace structjit
