#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <variant>

#include <structjit/export.hpp>
#include <structjit/stream.hpp>
#include <structjit/tensor.hpp>
#include <structjit/untyped.hpp>

// Matrices of low displacement rank, in float and double, for any size n up to 2^23.
//
// Kr(A, v) is the n by n matrix whose column k is A^k v. Data is [..., n], and a set of r vectors
// is [r, n]. No output may share memory with another tensor. Gradients that are left out are not
// computed, and the others are summed in a fixed order.
namespace structjit {

/// Ones below the diagonal, and `corner` at the top right. A product takes O(n log n) time.
struct Shift {
  double corner = 0;
};

/// A tridiagonal matrix with two corners, or its gradients. A part that is left out is zero.
///
/// A product takes O(n log^2 n) time with `subdiag` alone. Otherwise it takes O(n^2) time, and
/// O(n^2) scratch memory for each vector, which the whole batch shares.
template <class T>
struct Bands {
  std::optional<TensorView<T>> subdiag{};      ///< [n - 1]: A[k + 1, k].
  std::optional<TensorView<T>> diag{};         ///< [n].
  std::optional<TensorView<T>> superdiag{};    ///< [n - 1]: A[k, k + 1].
  std::optional<TensorView<T>> top_right{};    ///< []: added to A[0, n - 1].
  std::optional<TensorView<T>> bottom_left{};  ///< []: added to A[n - 1, 0].
};

/// The operator A of a Krylov matrix.
template <class T>
using Displacement = std::variant<Shift, Bands<const T>>;

template <class T>
struct KrylovGradients {
  std::optional<TensorView<T>> input{};  ///< Of u or w.
  std::optional<TensorView<T>> v{};
  Bands<T> a{};
};

/// The sum over i of Kr(a, g[i]) Kr(b, h[i])^T. With `subdiag` in both operators it is the
/// subdiagonal class, and with all three bands the tridiagonal one.
template <class T>
struct LdrMatrix {
  Displacement<T> a;
  TensorView<const T> g;
  Displacement<T> b;
  TensorView<const T> h;
  bool reversed = false;  ///< Its rows are in the opposite order.
};

template <class T>
struct LdrGradients {
  std::optional<TensorView<T>> x{};
  std::optional<TensorView<T>> g{};
  std::optional<TensorView<T>> h{};
  std::optional<TensorView<T>> bias{};
  Bands<T> a{};
  Bands<T> b{};
};

/// x becomes s * Had(g * Had(b * x)[permutation]), where Had is hadamard_transform. Each is [n],
/// where n is a power of two up to 2^20. Only the CPU checks that `permutation` is one.
template <class T>
struct FastfoodMatrix {
  TensorView<const T> s;
  TensorView<const T> g;
  TensorView<const T> b;
  TensorView<const std::int32_t> permutation;
};

template <class T>
struct FastfoodGradients {
  std::optional<TensorView<T>> x{};
  std::optional<TensorView<T>> s{};
  std::optional<TensorView<T>> g{};
  std::optional<TensorView<T>> b{};
  std::optional<TensorView<T>> bias{};
};

template <class T>
struct LdrOptions {
  std::optional<TensorView<const T>> bias{};  ///< [n]. It is added last.
};

namespace detail {

STRUCTJIT_API void krylov_multiply(const Stream& stream, bool transposed,
                                   const Displacement<void>& a, const TensorView<const void>& v,
                                   const TensorView<const void>& x, const TensorView<void>& y);

STRUCTJIT_API void krylov_multiply_backward(const Stream& stream, bool transposed,
                                            const TensorView<const void>& grad_y,
                                            const Displacement<void>& a,
                                            const TensorView<const void>& v,
                                            const TensorView<const void>& x,
                                            const KrylovGradients<void>& gradients);

STRUCTJIT_API void ldr_multiply(const Stream& stream, const LdrMatrix<void>& matrix,
                                const TensorView<const void>& x, const TensorView<void>& y,
                                const TensorView<const void>* bias);

STRUCTJIT_API void ldr_multiply_backward(const Stream& stream, const TensorView<const void>& grad_y,
                                         const LdrMatrix<void>& matrix,
                                         const TensorView<const void>& x,
                                         const LdrGradients<void>& gradients);

STRUCTJIT_API void fastfood_multiply(const Stream& stream, const FastfoodMatrix<void>& matrix,
                                     const TensorView<const void>& x, const TensorView<void>& y,
                                     const TensorView<const void>* bias);

STRUCTJIT_API void fastfood_multiply_backward(const Stream& stream,
                                              const TensorView<const void>& grad_y,
                                              const FastfoodMatrix<void>& matrix,
                                              const TensorView<const void>& x,
                                              const FastfoodGradients<void>& gradients);

template <class T>
Bands<std::conditional_t<std::is_const_v<T>, const void, void>> untyped(const Bands<T>& bands) {
  return {untyped(bands.subdiag), untyped(bands.diag), untyped(bands.superdiag),
          untyped(bands.top_right), untyped(bands.bottom_left)};
}

template <class T>
Displacement<void> untyped(const Displacement<T>& a) {
  if (const Shift* shift = std::get_if<Shift>(&a)) return *shift;
  return untyped(std::get<Bands<const T>>(a));
}

template <class T>
KrylovGradients<void> untyped(const KrylovGradients<T>& gradients) {
  return {untyped(gradients.input), untyped(gradients.v), untyped(gradients.a)};
}

template <class T>
LdrMatrix<void> untyped(const LdrMatrix<T>& matrix) {
  return {untyped<T>(matrix.a), matrix.g.untyped(), untyped<T>(matrix.b), matrix.h.untyped(),
          matrix.reversed};
}

template <class T>
FastfoodMatrix<void> untyped(const FastfoodMatrix<T>& matrix) {
  return {matrix.s.untyped(), matrix.g.untyped(), matrix.b.untyped(), matrix.permutation};
}

}  // namespace detail

/// y[...] = the sum over i of Kr(a, v[i]) w[..., i]. `w` is [..., r, n], and `y` is [..., n].
template <std::floating_point T, detail::Holds<T> V, detail::Holds<T> W>
void krylov_multiply(const Stream& stream, const std::type_identity_t<Displacement<T>>& a,
                     const TensorView<V>& v, const TensorView<W>& w, const TensorView<T>& y) {
  detail::krylov_multiply(stream, false, detail::untyped<T>(a), v.untyped(), w.untyped(),
                          y.untyped());
}

/// y[..., i] = Kr(a, v[i])^T u[...]. `u` is [..., n], and `y` is [..., r, n].
template <std::floating_point T, detail::Holds<T> V, detail::Holds<T> U>
void krylov_transpose_multiply(const Stream& stream, const std::type_identity_t<Displacement<T>>& a,
                               const TensorView<V>& v, const TensorView<U>& u,
                               const TensorView<T>& y) {
  detail::krylov_multiply(stream, true, detail::untyped<T>(a), v.untyped(), u.untyped(),
                          y.untyped());
}

template <class GradY, std::floating_point T = std::remove_const_t<GradY>, detail::Holds<T> V,
          detail::Holds<T> W>
void krylov_multiply_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                              const std::type_identity_t<Displacement<T>>& a,
                              const TensorView<V>& v, const TensorView<W>& w,
                              const KrylovGradients<std::remove_const_t<GradY>>& gradients) {
  detail::krylov_multiply_backward(stream, false, grad_y.untyped(), detail::untyped<T>(a),
                                   v.untyped(), w.untyped(), detail::untyped(gradients));
}

template <class GradY, std::floating_point T = std::remove_const_t<GradY>, detail::Holds<T> V,
          detail::Holds<T> U>
void krylov_transpose_multiply_backward(
    const Stream& stream, const TensorView<GradY>& grad_y,
    const std::type_identity_t<Displacement<T>>& a, const TensorView<V>& v, const TensorView<U>& u,
    const KrylovGradients<std::remove_const_t<GradY>>& gradients) {
  detail::krylov_multiply_backward(stream, true, grad_y.untyped(), detail::untyped<T>(a),
                                   v.untyped(), u.untyped(), detail::untyped(gradients));
}

/// With `corner`, the two shifts are the cyclic and the negacyclic one.
template <class G, std::floating_point T = std::remove_const_t<G>, detail::Holds<T> H>
LdrMatrix<T> toeplitz_like(const TensorView<G>& g, const TensorView<H>& h, bool corner = false) {
  return {Shift{corner ? 1.0 : 0.0}, g, Shift{corner ? -1.0 : 0.0}, h};
}

template <class G, std::floating_point T = std::remove_const_t<G>, detail::Holds<T> H>
LdrMatrix<T> hankel_like(const TensorView<G>& g, const TensorView<H>& h) {
  return {Shift{1}, g, Shift{-1}, h, true};
}

template <class Diag, std::floating_point T = std::remove_const_t<Diag>, detail::Holds<T> G,
          detail::Holds<T> H>
LdrMatrix<T> vandermonde_like(const TensorView<Diag>& diag, const TensorView<G>& g,
                              const TensorView<H>& h) {
  return {Bands<const T>{.diag = diag}, g, Shift{}, h};
}

/// y = matrix x + bias, along the last axis.
template <std::floating_point T, detail::Holds<T> X>
void ldr_multiply(const Stream& stream, const LdrMatrix<T>& matrix, const TensorView<X>& x,
                  const TensorView<T>& y, const LdrOptions<T>& options = {}) {
  detail::ldr_multiply(stream, detail::untyped(matrix), x.untyped(), y.untyped(),
                       detail::MaybeUntyped(options.bias).get());
}

template <std::floating_point T, detail::Holds<T> GradY, detail::Holds<T> X>
void ldr_multiply_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                           const LdrMatrix<T>& matrix, const TensorView<X>& x,
                           const LdrGradients<T>& gradients) {
  using detail::untyped;
  detail::ldr_multiply_backward(
      stream, grad_y.untyped(), untyped(matrix), x.untyped(),
      {untyped(gradients.x), untyped(gradients.g), untyped(gradients.h), untyped(gradients.bias),
       untyped(gradients.a), untyped(gradients.b)});
}

template <std::floating_point T, detail::Holds<T> X>
void fastfood_multiply(const Stream& stream, const FastfoodMatrix<T>& matrix,
                       const TensorView<X>& x, const TensorView<T>& y,
                       const LdrOptions<T>& options = {}) {
  detail::fastfood_multiply(stream, detail::untyped(matrix), x.untyped(), y.untyped(),
                            detail::MaybeUntyped(options.bias).get());
}

template <std::floating_point T, detail::Holds<T> GradY, detail::Holds<T> X>
void fastfood_multiply_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                                const FastfoodMatrix<T>& matrix, const TensorView<X>& x,
                                const FastfoodGradients<T>& gradients) {
  using detail::untyped;
  detail::fastfood_multiply_backward(
      stream, grad_y.untyped(), untyped(matrix), x.untyped(),
      {untyped(gradients.x), untyped(gradients.s), untyped(gradients.g), untyped(gradients.b),
       untyped(gradients.bias)});
}

}  // namespace structjit
