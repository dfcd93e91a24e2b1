#pragma once

#include <optional>
#include <type_traits>

#include <structjit/export.hpp>
#include <structjit/stream.hpp>
#include <structjit/tensor.hpp>

// Products with block-diagonal and Monarch matrices, along the last axis of the data.
//
// Weights are [blocks, outputs, inputs], and none of those is 0. Gradients that are left out are
// not computed, and the others are summed in a fixed order. Complex ones follow PyTorch's
// convention.
namespace structjit {

template <class T>
struct BlockdiagOptions {
  /// One value for each feature of `y`. Its gradient is the sum of the rows of `grad_y`.
  std::optional<TensorView<const T>> bias{};
};

template <class T>
struct BlockdiagGradients {
  std::optional<TensorView<T>> x{};
  std::optional<TensorView<T>> weight{};
};

template <class T>
struct BlockdiagButterflyGradients {
  std::optional<TensorView<T>> x{};
  std::optional<TensorView<T>> w1{};
  std::optional<TensorView<T>> w2{};
};

namespace detail {

/// With no `w2` the matrix is block-diagonal.
STRUCTJIT_API void blockdiag_multiply(const Stream& stream, const TensorView<const void>& x,
                                      const TensorView<const void>& w1,
                                      const TensorView<const void>* w2,
                                      const TensorView<const void>* bias,
                                      const TensorView<void>& y);

STRUCTJIT_API void blockdiag_multiply_backward(
    const Stream& stream, const TensorView<const void>& grad_y, const TensorView<const void>& x,
    const TensorView<const void>& w1, const TensorView<const void>* w2,
    const TensorView<void>* grad_x, const TensorView<void>* grad_w1,
    const TensorView<void>* grad_w2);

STRUCTJIT_API double project_to_monarch(const TensorView<const void>& matrix,
                                        const TensorView<void>& w1, const TensorView<void>& w2);

}  // namespace detail

/// y[j q + a] = sum over t of weight[j, a, t] x[j p + t], for a `weight` of [k, q, p].
template <class T, detail::Holds<T> X, detail::Holds<T> Weight>
void blockdiag_multiply(const Stream& stream, const TensorView<X>& x,
                        const TensorView<Weight>& weight, const TensorView<T>& y,
                        const BlockdiagOptions<T>& options = {}) {
  detail::blockdiag_multiply(stream, x.untyped(), weight.untyped(), nullptr,
                             detail::MaybeUntyped(options.bias).get(), y.untyped());
}

template <class GradY, detail::Holds<std::remove_const_t<GradY>> X,
          detail::Holds<std::remove_const_t<GradY>> Weight>
void blockdiag_multiply_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                                 const TensorView<X>& x, const TensorView<Weight>& weight,
                                 const BlockdiagGradients<std::remove_const_t<X>>& gradients) {
  detail::blockdiag_multiply_backward(stream, grad_y.untyped(), x.untyped(), weight.untyped(),
                                      nullptr, detail::MaybeUntyped(gradients.x).get(),
                                      detail::MaybeUntyped(gradients.weight).get(), nullptr);
}

/// A Monarch matrix. With u the product of `x` and `w1`, and a `w2` of [l, s, r] where l r = k q,
/// y[c l + j] = sum over i of w2[j, c, i] u[i l + j].
template <class T, detail::Holds<T> X, detail::Holds<T> W1, detail::Holds<T> W2>
void blockdiag_butterfly_multiply(const Stream& stream, const TensorView<X>& x,
                                  const TensorView<W1>& w1, const TensorView<W2>& w2,
                                  const TensorView<T>& y, const BlockdiagOptions<T>& options = {}) {
  const TensorView<const void> second = w2.untyped();
  detail::blockdiag_multiply(stream, x.untyped(), w1.untyped(), &second,
                             detail::MaybeUntyped(options.bias).get(), y.untyped());
}

template <class GradY, detail::Holds<std::remove_const_t<GradY>> X,
          detail::Holds<std::remove_const_t<GradY>> W1,
          detail::Holds<std::remove_const_t<GradY>> W2>
void blockdiag_butterfly_multiply_backward(
    const Stream& stream, const TensorView<GradY>& grad_y, const TensorView<X>& x,
    const TensorView<W1>& w1, const TensorView<W2>& w2,
    const BlockdiagButterflyGradients<std::remove_const_t<X>>& gradients) {
  const TensorView<const void> second = w2.untyped();
  detail::blockdiag_multiply_backward(stream, grad_y.untyped(), x.untyped(), w1.untyped(), &second,
                                      detail::MaybeUntyped(gradients.x).get(),
                                      detail::MaybeUntyped(gradients.w1).get(),
                                      detail::MaybeUntyped(gradients.w2).get());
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
