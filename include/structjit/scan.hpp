#pragma once

#include <optional>
#include <type_traits>

#include <structjit/export.hpp>
#include <structjit/stream.hpp>
#include <structjit/tensor.hpp>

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
};

namespace detail {

struct RecurrenceMode {
  bool reverse;
  int axis;
  bool log_coefficients;
};

STRUCTJIT_API void linear_recurrence(const Stream& stream, RecurrenceMode mode,
                                     const TensorView<const void>& x,
                                     const TensorView<const void>& c, const TensorView<void>& y,
                                     const TensorView<const void>* initial,
                                     const TensorView<void>* final_state);

STRUCTJIT_API void linear_recurrence_backward(
    const Stream& stream, RecurrenceMode mode, const TensorView<const void>& grad_y,
    const TensorView<const void>& c, const TensorView<const void>* y,
    const TensorView<void>& grad_x, const TensorView<void>* grad_c,
    const TensorView<const void>* initial, const TensorView<const void>* grad_final,
    const TensorView<void>* grad_initial);

}  // namespace detail

/// y[t] = c[t] * y[t-1] + x[t] along one axis; every other axis is a batch.
///
/// `y` has the shape of `x`, and may be the same view as `x` or `c`. `c` broadcasts against `x` by
/// NumPy's rules, and may be float beside 16-bit data.
template <class T, detail::Holds<T> X, detail::HoldsOrWidens<T> C>
void linear_recurrence(const Stream& stream, const TensorView<X>& x, const TensorView<C>& c,
                       const TensorView<T>& y,
                       const LinearRecurrenceOptions<std::type_identity_t<T>>& options = {}) {
  detail::linear_recurrence(
      stream, detail::RecurrenceMode{options.reverse, options.axis, options.log_coefficients},
      x.untyped(), c.untyped(), y.untyped(), options.initial.get(), options.final_state.get());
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
  const TensorView<const void> any_y = y.untyped();
  const TensorView<void> any_grad_c = grad_c.untyped();
  detail::linear_recurrence_backward(
      stream, detail::RecurrenceMode{options.reverse, options.axis, options.log_coefficients},
      grad_y.untyped(), c.untyped(), &any_y, grad_x.untyped(), &any_grad_c, options.initial.get(),
      options.grad_final.get(), options.grad_initial.get());
}

/// The same for coefficients that need no gradient. It moves three tensors rather than five.
template <class T, detail::Holds<T> GradY, detail::HoldsOrWidens<T> C>
void linear_recurrence_backward(
    const Stream& stream, const TensorView<GradY>& grad_y, const TensorView<C>& c,
    const TensorView<T>& grad_x,
    const LinearRecurrenceBackwardOptions<std::type_identity_t<T>>& options = {}) {
  detail::linear_recurrence_backward(
      stream, detail::RecurrenceMode{options.reverse, options.axis, options.log_coefficients},
      grad_y.untyped(), c.untyped(), nullptr, grad_x.untyped(), nullptr, options.initial.get(),
      options.grad_final.get(), options.grad_initial.get());
}

}  // namespace structjit
