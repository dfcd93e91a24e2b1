#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <variant>

#include <structjit/call.hpp>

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

/// The names of the bands, in the order of their members, and then that of a shift's corner.
using BandNames = std::array<const char*, 6>;
inline constexpr BandNames kA{"a_subdiag",   "a_diag",        "a_superdiag",
                              "a_top_right", "a_bottom_left", "a_corner"};
inline constexpr BandNames kB{"b_subdiag",   "b_diag",        "b_superdiag",
                              "b_top_right", "b_bottom_left", "b_corner"};
inline constexpr BandNames kGradA{"grad_a_subdiag", "grad_a_diag", "grad_a_superdiag",
                                  "grad_a_top_right", "grad_a_bottom_left"};
inline constexpr BandNames kGradB{"grad_b_subdiag", "grad_b_diag", "grad_b_superdiag",
                                  "grad_b_top_right", "grad_b_bottom_left"};

template <class T>
std::array<Arg, 5> args_of(const BandNames& names, const Bands<T>& bands) {
  return {{{names[0], bands.subdiag},
           {names[1], bands.diag},
           {names[2], bands.superdiag},
           {names[3], bands.top_right},
           {names[4], bands.bottom_left}}};
}

template <class T>
std::array<Arg, 5> args_of(const BandNames& names, const Displacement<T>& a) {
  if (const Shift* shift = std::get_if<Shift>(&a)) return {{{names[5], shift->corner}}};
  return args_of(names, std::get<Bands<const T>>(a));
}

template <class T>
void krylov(const Stream& stream, const char* name, std::initializer_list<Arg> tensors,
            const Displacement<T>& a, const Bands<T>& grad_a = {}) {
  call(stream, name,
       {Arg::group(tensors), Arg::group(args_of<T>(kA, a)), Arg::group(args_of(kGradA, grad_a))});
}

template <class T>
void ldr(const Stream& stream, const char* name, const LdrMatrix<T>& matrix,
         std::initializer_list<Arg> others) {
  call(stream, name,
       {{"g", matrix.g},
        {"h", matrix.h},
        {"reversed", matrix.reversed},
        Arg::group(args_of<T>(kA, matrix.a)),
        Arg::group(args_of<T>(kB, matrix.b)),
        Arg::group(others)});
}

template <class T>
void fastfood(const Stream& stream, const char* name, const FastfoodMatrix<T>& matrix,
              std::initializer_list<Arg> others) {
  call(stream, name,
       {{"s", matrix.s},
        {"g", matrix.g},
        {"b", matrix.b},
        {"permutation", matrix.permutation},
        Arg::group(others)});
}

}  // namespace detail

/// y[...] = the sum over i of Kr(a, v[i]) w[..., i]. `w` is [..., r, n], and `y` is [..., n].
template <std::floating_point T, detail::Holds<T> V, detail::Holds<T> W>
void krylov_multiply(const Stream& stream, const std::type_identity_t<Displacement<T>>& a,
                     const TensorView<V>& v, const TensorView<W>& w, const TensorView<T>& y) {
  detail::krylov<T>(stream, "krylov_multiply", {{"v", v}, {"w", w}, {"y", y}}, a);
}

/// y[..., i] = Kr(a, v[i])^T u[...]. `u` is [..., n], and `y` is [..., r, n].
template <std::floating_point T, detail::Holds<T> V, detail::Holds<T> U>
void krylov_transpose_multiply(const Stream& stream, const std::type_identity_t<Displacement<T>>& a,
                               const TensorView<V>& v, const TensorView<U>& u,
                               const TensorView<T>& y) {
  detail::krylov<T>(stream, "krylov_transpose_multiply", {{"v", v}, {"u", u}, {"y", y}}, a);
}

template <class GradY, std::floating_point T = std::remove_const_t<GradY>, detail::Holds<T> V,
          detail::Holds<T> W>
void krylov_multiply_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                              const std::type_identity_t<Displacement<T>>& a,
                              const TensorView<V>& v, const TensorView<W>& w,
                              const KrylovGradients<std::remove_const_t<GradY>>& gradients) {
  detail::krylov<T>(stream, "krylov_multiply_backward",
                    {{"v", v},
                     {"w", w},
                     {"grad_v", gradients.v},
                     {"grad_w", gradients.input},
                     {"grad_y", grad_y}},
                    a, gradients.a);
}

template <class GradY, std::floating_point T = std::remove_const_t<GradY>, detail::Holds<T> V,
          detail::Holds<T> U>
void krylov_transpose_multiply_backward(
    const Stream& stream, const TensorView<GradY>& grad_y,
    const std::type_identity_t<Displacement<T>>& a, const TensorView<V>& v, const TensorView<U>& u,
    const KrylovGradients<std::remove_const_t<GradY>>& gradients) {
  detail::krylov<T>(stream, "krylov_transpose_multiply_backward",
                    {{"v", v},
                     {"u", u},
                     {"grad_v", gradients.v},
                     {"grad_u", gradients.input},
                     {"grad_y", grad_y}},
                    a, gradients.a);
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
  detail::ldr(stream, "ldr_multiply", matrix, {{"x", x}, {"bias", options.bias}, {"y", y}});
}

template <std::floating_point T, detail::Holds<T> GradY, detail::Holds<T> X>
void ldr_multiply_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                           const LdrMatrix<T>& matrix, const TensorView<X>& x,
                           const LdrGradients<T>& gradients) {
  using detail::Arg;
  detail::ldr(stream, "ldr_multiply_backward", matrix,
              {{"x", x},
               {"grad_x", gradients.x},
               {"grad_g", gradients.g},
               {"grad_h", gradients.h},
               {"grad_bias", gradients.bias},
               {"grad_y", grad_y},
               Arg::group(detail::args_of(detail::kGradA, gradients.a)),
               Arg::group(detail::args_of(detail::kGradB, gradients.b))});
}

template <std::floating_point T, detail::Holds<T> X>
void fastfood_multiply(const Stream& stream, const FastfoodMatrix<T>& matrix,
                       const TensorView<X>& x, const TensorView<T>& y,
                       const LdrOptions<T>& options = {}) {
  detail::fastfood(stream, "fastfood_multiply", matrix,
                   {{"x", x}, {"bias", options.bias}, {"y", y}});
}

template <std::floating_point T, detail::Holds<T> GradY, detail::Holds<T> X>
void fastfood_multiply_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                                const FastfoodMatrix<T>& matrix, const TensorView<X>& x,
                                const FastfoodGradients<T>& gradients) {
  detail::fastfood(stream, "fastfood_multiply_backward", matrix,
                   {{"x", x},
                    {"grad_x", gradients.x},
                    {"grad_s", gradients.s},
                    {"grad_g", gradients.g},
                    {"grad_b", gradients.b},
                    {"grad_bias", gradients.bias},
                    {"grad_y", grad_y}});
}

}  // namespace structjit
