#pragma once

#include <optional>
#include <type_traits>

#include <structjit/call.hpp>

// Recursive filters along one axis, as SciPy's, in float or double. The leading axes of the
// coefficients broadcast against the shape of `x` without that axis. States are the delays of
// transposed direct form II: SciPy's `zi`.
namespace structjit {

template <class T>
struct FilterOptions {
  int axis = -1;
  /// The state before the first step. Without it that is 0.
  std::optional<TensorView<const T>> initial{};
  /// Receives the state after the last step. It may be the same view as `initial`.
  std::optional<TensorView<T>> final_state{};
};

template <class T>
struct LfilterBackwardOptions {
  int axis = -1;
  /// These two are as in the forward call. Only the coefficients' gradients read them.
  std::optional<TensorView<const T>> x{};
  std::optional<TensorView<const T>> initial{};
  /// The gradient of the final state.
  std::optional<TensorView<const T>> grad_final{};
  /// Each of these that is given receives the gradient of its tensor.
  std::optional<TensorView<T>> grad_b{};
  std::optional<TensorView<T>> grad_a{};
  std::optional<TensorView<T>> grad_initial{};
};

/// As LfilterBackwardOptions.
template <class T>
struct SosfiltBackwardOptions {
  int axis = -1;
  std::optional<TensorView<const T>> x{};
  std::optional<TensorView<const T>> initial{};
  std::optional<TensorView<const T>> grad_final{};
  std::optional<TensorView<T>> grad_sos{};
  std::optional<TensorView<T>> grad_initial{};
};

/// a[0] y[t] = the sum of b[i] x[t - i], less the sum of a[i] y[t - i] from i = 1. `b` and `a` have
/// up to 33 coefficients. A state has the shape of `x`, with the order along the axis of time.
/// `y` may be the same view as `x`.
template <class T, detail::Holds<T> B, detail::Holds<T> A, detail::Holds<T> X>
void lfilter(const Stream& stream, const TensorView<B>& b, const TensorView<A>& a,
             const TensorView<X>& x, const TensorView<T>& y,
             const FilterOptions<std::type_identity_t<T>>& options = {}) {
  detail::call(stream, "lfilter",
               {{"x", x},
                {"b", b},
                {"a", a},
                {"initial", options.initial},
                {"y", y},
                {"final_state", options.final_state},
                {"axis", options.axis}});
}

template <class T, detail::Holds<T> GradY, detail::Holds<T> B, detail::Holds<T> A>
void lfilter_backward(const Stream& stream, const TensorView<GradY>& grad_y, const TensorView<B>& b,
                      const TensorView<A>& a, const TensorView<T>& grad_x,
                      const LfilterBackwardOptions<std::type_identity_t<T>>& options = {}) {
  detail::call(stream, "lfilter_backward",
               {{"x", options.x},
                {"b", b},
                {"a", a},
                {"initial", options.initial},
                {"axis", options.axis},
                {"grad_x", grad_x},
                {"grad_b", options.grad_b},
                {"grad_a", options.grad_a},
                {"grad_initial", options.grad_initial},
                {"grad_y", grad_y},
                {"grad_final_state", options.grad_final}});
}

/// Up to 64 second-order sections in series. Each row of `sos` is b0, b1, b2, a0, a1, a2. A state
/// has an axis of sections, and then the shape of `x` with 2 along the axis of time.
template <class T, detail::Holds<T> Sos, detail::Holds<T> X>
void sosfilt(const Stream& stream, const TensorView<Sos>& sos, const TensorView<X>& x,
             const TensorView<T>& y, const FilterOptions<std::type_identity_t<T>>& options = {}) {
  detail::call(stream, "sosfilt",
               {{"x", x},
                {"sos", sos},
                {"initial", options.initial},
                {"y", y},
                {"final_state", options.final_state},
                {"axis", options.axis}});
}

template <class T, detail::Holds<T> GradY, detail::Holds<T> Sos>
void sosfilt_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                      const TensorView<Sos>& sos, const TensorView<T>& grad_x,
                      const SosfiltBackwardOptions<std::type_identity_t<T>>& options = {}) {
  detail::call(stream, "sosfilt_backward",
               {{"x", options.x},
                {"sos", sos},
                {"initial", options.initial},
                {"axis", options.axis},
                {"grad_x", grad_x},
                {"grad_sos", options.grad_sos},
                {"grad_initial", options.grad_initial},
                {"grad_y", grad_y},
                {"grad_final_state", options.grad_final}});
}

}  // namespace structjit
