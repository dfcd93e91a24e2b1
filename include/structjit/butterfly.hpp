#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include <structjit/call.hpp>
#include <structjit/user_function.hpp>

namespace structjit {

template <class Twiddle>
struct ButterflyOptions {
  /// The first block's strides run 1, 2, 4 and so on. Each later block runs the other way.
  bool increasing_stride = true;
  /// Added to the result. It broadcasts to [stacks, output size].
  std::optional<TensorView<const Twiddle>> bias{};
  /// The memory of each two steps holds one step of 4 x 4 matrices, as [n/4, 4, 4]. If log2(n) is
  /// odd, the last step is as usual.
  bool base4 = false;
  /// Gives each element of the result. See <structjit/epilogue.hpp>.
  const UserFunction* epilogue = nullptr;
};

/// Where the gradients go. Those that are left out are not computed.
template <class T, class Twiddle>
struct ButterflyGradients {
  std::optional<TensorView<T>> x{};
  /// It must be contiguous.
  std::optional<TensorView<Twiddle>> twiddle{};
  std::optional<TensorView<Twiddle>> bias{};
};

/// As in the forward call.
struct ButterflyBackwardOptions {
  bool increasing_stride = true;
  bool base4 = false;
};

struct HadamardOptions {
  /// Multiplies the result. 1 / sqrt(n) makes the transform orthogonal.
  double scale = 1;
  int axis = -1;
  /// Multiplies by the matrix's transpose, which is the backward pass.
  bool transposed = false;
};

struct DiagMultOptions {
  std::int64_t shift_subdiag = 0;
  std::int64_t shift_v = 0;
};

template <class T>
struct DiagMultGradients {
  std::optional<TensorView<T>> subdiag{};
  std::optional<TensorView<T>> v{};
};

/// Multiplies rows by butterfly matrices of size n, a power of two up to 2^20.
///
/// - `twiddle` is [stacks, blocks, log2(n), n/2, 2, 2], and may be float beside 16-bit data.
/// - `x` is [batch, stacks or 1, input size]. Its rows are padded with zeros, or cut, to n.
/// - `y` is [batch, stacks, output size], with the first entries of each product. It may be `x`.
template <class T, detail::HoldsOrWidens<T> Twiddle, detail::Holds<T> X>
void butterfly_multiply(const Stream& stream, const TensorView<Twiddle>& twiddle,
                        const TensorView<X>& x, const TensorView<T>& y,
                        const ButterflyOptions<std::remove_const_t<Twiddle>>& options = {}) {
  detail::call(stream, "butterfly_multiply",
               {{"twiddle", twiddle},
                {"x", x},
                {"bias", options.bias},
                {"y", y},
                {"increasing_stride", options.increasing_stride},
                {"base4", options.base4},
                detail::arg_of("epilogue", options.epilogue)});
}

/// The gradients of `butterfly_multiply`, each with the shape of its tensor. They are summed in a
/// fixed order. Complex gradients follow PyTorch's convention.
template <class GradY, detail::HoldsOrWidens<std::remove_const_t<GradY>> Twiddle,
          detail::Holds<std::remove_const_t<GradY>> X>
void butterfly_multiply_backward(
    const Stream& stream, const TensorView<GradY>& grad_y, const TensorView<Twiddle>& twiddle,
    const TensorView<X>& x,
    const ButterflyGradients<std::remove_const_t<X>, std::remove_const_t<Twiddle>>& gradients,
    const ButterflyBackwardOptions& options = {}) {
  detail::call(stream, "butterfly_multiply_backward",
               {{"twiddle", twiddle},
                {"x", x},
                {"increasing_stride", options.increasing_stride},
                {"base4", options.base4},
                {"grad_twiddle", gradients.twiddle},
                {"grad_x", gradients.x},
                {"grad_bias", gradients.bias},
                {"grad_y", grad_y}});
}

/// The Hadamard transform of real data along an axis of size up to 2^20. The size is a power of
/// two, or such a multiple of the order of one of Paley's matrices, up to 256. `y` may be `x`.
template <class T, detail::Holds<T> X>
void hadamard_transform(const Stream& stream, const TensorView<X>& x, const TensorView<T>& y,
                        const HadamardOptions& options = {}) {
  detail::call(stream, "hadamard_transform",
               {{"x", x},
                {"y", y},
                {"scale", options.scale},
                {"axis", options.axis},
                {"transposed", options.transposed}});
}

/// The same with `factor` in the place of Paley's matrix. It is square, with up to 256 rows, and
/// may be float beside 16-bit data.
template <class T, detail::HoldsOrWidens<T> Factor, detail::Holds<T> X>
void hadamard_transform(const Stream& stream, const TensorView<Factor>& factor,
                        const TensorView<X>& x, const TensorView<T>& y,
                        const HadamardOptions& options = {}) {
  detail::call(stream, "hadamard_transform",
               {{"x", x},
                {"factor", factor},
                {"y", y},
                {"scale", options.scale},
                {"axis", options.axis},
                {"transposed", options.transposed}});
}

/// y[k] = x[k with its bits reversed] along the last axis, whose size is a power of two up to 2^20.
/// It is its own inverse, and its own backward pass.
template <class T, detail::Holds<T> X>
void bit_reverse(const Stream& stream, const TensorView<X>& x, const TensorView<T>& y) {
  detail::call(stream, "bit_reverse", {{"x", x}, {"y", y}});
}

/// y[k] = subdiag[(k + shift_subdiag) mod n] * v[(k + shift_v) mod n] along the last axis.
/// `subdiag` is [n], or has the shape of `v`.
template <class T, detail::Holds<T> Subdiag, detail::Holds<T> V>
void diag_mult(const Stream& stream, const TensorView<Subdiag>& subdiag, const TensorView<V>& v,
               const TensorView<T>& y, const DiagMultOptions& options = {}) {
  detail::call(stream, "diag_mult",
               {{"subdiag", subdiag},
                {"v", v},
                {"y", y},
                {"shift_subdiag", options.shift_subdiag},
                {"shift_v", options.shift_v}});
}

template <class GradY, detail::Holds<std::remove_const_t<GradY>> Subdiag,
          detail::Holds<std::remove_const_t<GradY>> V>
void diag_mult_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                        const TensorView<Subdiag>& subdiag, const TensorView<V>& v,
                        const DiagMultGradients<std::remove_const_t<V>>& gradients,
                        const DiagMultOptions& options = {}) {
  detail::call(stream, "diag_mult_backward",
               {{"subdiag", subdiag},
                {"v", v},
                {"shift_subdiag", options.shift_subdiag},
                {"shift_v", options.shift_v},
                {"grad_subdiag", gradients.subdiag},
                {"grad_v", gradients.v},
                {"grad_y", grad_y}});
}

}  // namespace structjit
