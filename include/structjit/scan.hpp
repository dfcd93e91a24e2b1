#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include <structjit/call.hpp>

namespace structjit {

/// An optional view of one state for each sequence: the data's shape without the scanned axis.
/// Its elements are T or, beside 16-bit data, float.
template <class T>
class StateView {
 public:
  using Untyped = typename TensorView<T>::Untyped;

  StateView() = default;

  template <detail::HoldsOrWidens<std::remove_const_t<T>> State>
    requires(std::is_const_v<T> || !std::is_const_v<State>)
  StateView(const TensorView<State>& view) : view_(view.untyped()) {}

  /// Null if there is no state.
  [[nodiscard]] const Untyped* get() const { return view_ ? &*view_ : nullptr; }

 private:
  std::optional<Untyped> view_;
};

template <class T>
struct LinearRecurrenceOptions {
  /// Run from the last step to the first: y[t] = c[t] * y[t+1] + x[t].
  bool reverse = false;
  /// The axis of time. A negative one counts from the end.
  int axis = -1;
  /// `c` holds natural logarithms. Negative infinity resets the state.
  bool log_coefficients = false;
  /// The state before the first step; it broadcasts. Without one, the first step's c is ignored.
  StateView<const T> initial{};
  /// Receives the state after the last step. It may be the same view as `initial`.
  StateView<T> final_state{};
  /// [sequences + 1]. They cut the axis of time, alike in every row; steps in no sequence get 0.
  /// The states then have a first axis of sequences.
  std::optional<TensorView<const std::int32_t>> offsets{};
};

template <class T>
struct LinearRecurrenceBackwardOptions {
  /// These four are as in the forward call.
  bool reverse = false;
  int axis = -1;
  bool log_coefficients = false;
  StateView<const T> initial{};
  /// The gradient of the final state; it broadcasts.
  StateView<const T> grad_final{};
  /// Receives the gradient of each sequence's initial state. It may be `grad_final`.
  StateView<T> grad_initial{};
  /// As in the forward call.
  std::optional<TensorView<const std::int32_t>> offsets{};
};

namespace detail {

template <class Options>
void recurrence_backward(const Stream& stream, const Options& options,
                         std::initializer_list<Arg> tensors) {
  call(stream, "linear_recurrence_backward",
       {{"initial", options.initial.get()},
        {"offsets", options.offsets},
        {"reverse", options.reverse},
        {"axis", options.axis},
        {"log_coefficients", options.log_coefficients},
        Arg::group(tensors),
        {"grad_initial", options.grad_initial.get()},
        {"grad_final_state", options.grad_final.get()}});
}

}  // namespace detail

/// y[t] = c[t] * y[t-1] + x[t] along one axis; every other axis is a batch.
///
/// `y` has the shape of `x`, and may be the same view as `x` or `c`. `c` broadcasts against `x` by
/// NumPy's rules, and may be float beside 16-bit data.
template <class T, detail::Holds<T> X, detail::HoldsOrWidens<T> C>
void linear_recurrence(const Stream& stream, const TensorView<X>& x, const TensorView<C>& c,
                       const TensorView<T>& y,
                       const LinearRecurrenceOptions<std::type_identity_t<T>>& options = {}) {
  detail::call(stream, "linear_recurrence",
               {{"x", x},
                {"c", c},
                {"initial", options.initial.get()},
                {"offsets", options.offsets},
                {"y", y},
                {"final_state", options.final_state.get()},
                {"reverse", options.reverse},
                {"axis", options.axis},
                {"log_coefficients", options.log_coefficients}});
}

/// The gradients of `linear_recurrence`, from the gradient of its result `y`.
///
/// `grad_x` may be the same view as `grad_y`. `grad_c` has the shape of `c`, and is summed in a
/// fixed order over the axes along which `c` broadcasts. Complex gradients follow PyTorch's
/// convention.
template <class T, detail::Holds<T> GradY, class GradC, detail::Holds<GradC> C, detail::Holds<T> Y>
  requires detail::HoldsOrWidens<GradC, T>
void linear_recurrence_backward(
    const Stream& stream, const TensorView<GradY>& grad_y, const TensorView<C>& c,
    const TensorView<Y>& y, const TensorView<T>& grad_x, const TensorView<GradC>& grad_c,
    const LinearRecurrenceBackwardOptions<std::type_identity_t<T>>& options = {}) {
  detail::recurrence_backward(
      stream, options,
      {{"c", c}, {"y", y}, {"grad_x", grad_x}, {"grad_c", grad_c}, {"grad_y", grad_y}});
}

/// The same for coefficients that need no gradient. It moves three tensors rather than five.
template <class T, detail::Holds<T> GradY, detail::HoldsOrWidens<T> C>
void linear_recurrence_backward(
    const Stream& stream, const TensorView<GradY>& grad_y, const TensorView<C>& c,
    const TensorView<T>& grad_x,
    const LinearRecurrenceBackwardOptions<std::type_identity_t<T>>& options = {}) {
  detail::recurrence_backward(stream, options, {{"c", c}, {"grad_x", grad_x}, {"grad_y", grad_y}});
}

}  // namespace structjit
