#pragma once

#include <optional>
#include <type_traits>

#include <structjit/call.hpp>
#include <structjit/user_function.hpp>

// Products with block-diagonal and Monarch matrices, along the last axis of the data.
//
// Weights are [blocks, outputs, inputs], and none of those is 0. Gradients that are left out are
// not computed, and the others are summed in a fixed order. Complex ones follow PyTorch's
// convention.
namespace structjit {

template <class T>
struct BlockdiagOptions {
  /// One value for each feature of `y`.
  std::optional<TensorView<const T>> bias{};
  /// Gives each element of the result. See <structjit/epilogue.hpp>.
  const UserFunction* epilogue = nullptr;
};

template <class T>
struct BlockdiagGradients {
  std::optional<TensorView<T>> x{};
  std::optional<TensorView<T>> weight{};
  std::optional<TensorView<T>> bias{};
};

template <class T>
struct BlockdiagButterflyGradients {
  std::optional<TensorView<T>> x{};
  std::optional<TensorView<T>> w1{};
  std::optional<TensorView<T>> w2{};
  std::optional<TensorView<T>> bias{};
};

namespace detail {

STRUCTJIT_API double project_to_monarch(const TensorView<const void>& matrix,
                                        const TensorView<void>& w1, const TensorView<void>& w2);

}  // namespace detail

/// y[j q + a] = sum over t of weight[j, a, t] x[j p + t], for a `weight` of [k, q, p].
template <class T, detail::Holds<T> X, detail::Holds<T> Weight>
void blockdiag_multiply(const Stream& stream, const TensorView<X>& x,
                        const TensorView<Weight>& weight, const TensorView<T>& y,
                        const BlockdiagOptions<T>& options = {}) {
  detail::call(stream, "blockdiag_multiply",
               {{"x", x},
                {"weight", weight},
                {"bias", options.bias},
                detail::arg_of("epilogue", options.epilogue),
                {"y", y}});
}

template <class GradY, detail::Holds<std::remove_const_t<GradY>> X,
          detail::Holds<std::remove_const_t<GradY>> Weight>
void blockdiag_multiply_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                                 const TensorView<X>& x, const TensorView<Weight>& weight,
                                 const BlockdiagGradients<std::remove_const_t<X>>& gradients) {
  detail::call(stream, "blockdiag_multiply_backward",
               {{"x", x},
                {"weight", weight},
                {"grad_x", gradients.x},
                {"grad_weight", gradients.weight},
                {"grad_bias", gradients.bias},
                {"grad_y", grad_y}});
}

/// A Monarch matrix. With u the product of `x` and `w1`, and a `w2` of [l, s, r] where l r = k q,
/// y[c l + j] = sum over i of w2[j, c, i] u[i l + j].
template <class T, detail::Holds<T> X, detail::Holds<T> W1, detail::Holds<T> W2>
void blockdiag_butterfly_multiply(const Stream& stream, const TensorView<X>& x,
                                  const TensorView<W1>& w1, const TensorView<W2>& w2,
                                  const TensorView<T>& y, const BlockdiagOptions<T>& options = {}) {
  detail::call(stream, "blockdiag_butterfly_multiply",
               {{"x", x},
                {"w1", w1},
                {"w2", w2},
                {"bias", options.bias},
                detail::arg_of("epilogue", options.epilogue),
                {"y", y}});
}

/// The same, but it also writes u, as [k q, all the rows of x], for the backward pass.
template <class T, detail::Holds<T> X, detail::Holds<T> W1, detail::Holds<T> W2>
void blockdiag_butterfly_multiply_with_middle(const Stream& stream, const TensorView<X>& x,
                                              const TensorView<W1>& w1, const TensorView<W2>& w2,
                                              const TensorView<T>& y, const TensorView<T>& middle,
                                              const BlockdiagOptions<T>& options = {}) {
  detail::call(stream, "blockdiag_butterfly_multiply",
               {{"x", x},
                {"w1", w1},
                {"w2", w2},
                {"bias", options.bias},
                detail::arg_of("epilogue", options.epilogue),
                {"y", y},
                {"middle", middle}});
}

/// With large blocks, `middle` from the forward pass saves one of the five products.
template <class GradY, detail::Holds<std::remove_const_t<GradY>> X,
          detail::Holds<std::remove_const_t<GradY>> W1,
          detail::Holds<std::remove_const_t<GradY>> W2>
void blockdiag_butterfly_multiply_backward(
    const Stream& stream, const TensorView<GradY>& grad_y, const TensorView<X>& x,
    const TensorView<W1>& w1, const TensorView<W2>& w2,
    const BlockdiagButterflyGradients<std::remove_const_t<X>>& gradients,
    const std::optional<TensorView<const std::remove_const_t<X>>>& middle = {}) {
  detail::call(stream, "blockdiag_butterfly_multiply_backward",
               {{"x", x},
                {"w1", w1},
                {"w2", w2},
                {"middle", middle},
                {"grad_x", gradients.x},
                {"grad_w1", gradients.w1},
                {"grad_w2", gradients.w2},
                {"grad_bias", gradients.bias},
                {"grad_y", grad_y}});
}

/// Writes the Monarch matrix nearest to `matrix` in the Frobenius norm, among those with weights of
/// these shapes. `matrix` is [s l, k p], and all three are on the CPU. Returns the norm of the
/// difference over that of `matrix`.
template <class T, detail::Holds<T> Dense>
double project_to_monarch(const TensorView<Dense>& matrix, const TensorView<T>& w1,
                          const TensorView<T>& w2) {
  return detail::project_to_monarch(matrix.untyped(), w1.untyped(), w2.untyped());
}

}  // namespace structjit
