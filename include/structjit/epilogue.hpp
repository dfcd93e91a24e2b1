#pragma once

#include <optional>
#include <type_traits>
#include <vector>

#include <structjit/call.hpp>
#include <structjit/user_function.hpp>

// An epilogue is a UserFunction of `value`, `row` and `column`, which gives each element of a
// product's result. The column is the position along the last axis, and the row counts all the
// others. To train through one, call the product without it, and then these two.
namespace structjit {

/// Those that are left out are not computed.
template <class T>
struct EpilogueGradients {
  std::optional<TensorView<T>> value{};
  std::vector<CaptureGradient> captures{};
};

/// `y` has the shape of `value`, and may be it.
template <class T, detail::Holds<T> Value>
void apply_epilogue(const Stream& stream, const TensorView<Value>& value,
                    const UserFunction& epilogue, const TensorView<T>& y) {
  detail::call(stream, "apply_epilogue", {{"value", value}, epilogue.arg("epilogue"), {"y", y}});
}

/// The gradient of `value` is the `grad_y` of the product's own backward pass.
template <class GradY, detail::Holds<std::remove_const_t<GradY>> Value>
void apply_epilogue_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                             const TensorView<Value>& value, const UserFunction& epilogue,
                             const EpilogueGradients<std::remove_const_t<Value>>& gradients) {
  const std::vector<detail::Arg> captures = detail::args_of(gradients.captures);
  detail::call(stream, "apply_epilogue_backward",
               {{"value", value},
                epilogue.arg("epilogue"),
                {"grad_value", gradients.value},
                detail::Arg::list("grad_epilogue", captures),
                {"grad_y", grad_y}});
}

}  // namespace structjit
