#pragma once

#include <complex>
#include <cstdint>
#include <optional>
#include <type_traits>

#include <structjit/call.hpp>
#include <structjit/user_function.hpp>

// Long convolutions of real signals along their last axis, which has up to 2^24 samples.
//
// A filter is [channels, taps] beside data of [..., channels, length], or [taps] beside data of
// [..., length]. It may be float beside 16-bit data. The output may be the input, if their shapes
// agree. Gradients that are left out are not computed, and the others are summed in a fixed order.
namespace structjit {

template <class Tap>
struct FftconvOptions {
  /// [channels], or [] beside a filter of one axis. The input times this is added.
  std::optional<TensorView<const Tap>> skip{};
  /// Taps for the samples to come. It has the channels of `k`.
  std::optional<TensorView<const Tap>> k_rev{};
  /// The sum goes through the GELU, in its form with erf.
  bool gelu = false;
  /// Gives each element of the result. See <structjit/epilogue.hpp>.
  const UserFunction* epilogue = nullptr;
};

template <class T, class Tap>
struct FftconvGradients {
  std::optional<TensorView<T>> u{};
  std::optional<TensorView<Tap>> k{};
  std::optional<TensorView<Tap>> skip{};
  std::optional<TensorView<Tap>> k_rev{};
};

template <class Tap>
struct FftconvSpectrumOptions {
  std::optional<TensorView<const Tap>> k_rev{};
};

struct CirculantOptions {
  bool transposed = false;
  /// Gives each element of the result. See <structjit/epilogue.hpp>.
  const UserFunction* epilogue = nullptr;
};

struct ToeplitzOptions {
  /// Gives each element of the result. See <structjit/epilogue.hpp>.
  const UserFunction* epilogue = nullptr;
};

/// `row` is for Toeplitz matrices only.
template <class T, class Tap>
struct ToeplitzGradients {
  std::optional<TensorView<T>> x{};
  std::optional<TensorView<Tap>> column{};
  std::optional<TensorView<Tap>> row{};
};

/// y[t] = sum over s of (k[(t - s) mod 2L] + k_rev[(s - t) mod 2L]) u[s] + skip u[t], where L is
/// the length of `u`. Each filter has at most 2L taps, and a `k` with at most L is causal.
template <class T, detail::Holds<T> U, detail::HoldsOrWidens<T> K>
void fftconv(const Stream& stream, const TensorView<U>& u, const TensorView<K>& k,
             const TensorView<T>& y, const FftconvOptions<std::remove_const_t<K>>& options = {}) {
  detail::call(stream, "fftconv",
               {{"u", u},
                {"k", k},
                {"k_rev", options.k_rev},
                {"skip", options.skip},
                {"y", y},
                {"gelu", options.gelu},
                detail::arg_of("epilogue", options.epilogue)});
}

template <class GradY, detail::Holds<std::remove_const_t<GradY>> U,
          detail::HoldsOrWidens<std::remove_const_t<GradY>> K>
void fftconv_backward(
    const Stream& stream, const TensorView<GradY>& grad_y, const TensorView<U>& u,
    const TensorView<K>& k,
    const FftconvGradients<std::remove_const_t<U>, std::remove_const_t<K>>& gradients,
    const FftconvOptions<std::remove_const_t<K>>& options = {}) {
  detail::call(stream, "fftconv_backward",
               {{"u", u},
                {"k", k},
                {"k_rev", options.k_rev},
                {"skip", options.skip},
                {"gelu", options.gelu},
                detail::arg_of("epilogue", options.epilogue),
                {"grad_u", gradients.u},
                {"grad_k", gradients.k},
                {"grad_k_rev", gradients.k_rev},
                {"grad_skip", gradients.skip},
                {"grad_y", grad_y}});
}

/// The last extent of a filter's spectrum, for signals of this length.
STRUCTJIT_API std::int64_t fftconv_spectrum_size(std::int64_t length);

/// Prepares a filter for signals of `length` samples.
/// `spectrum` has the channels of `k`, and a contiguous last axis of fftconv_spectrum_size(length).
template <class K, detail::Holds<std::complex<Accumulator<std::remove_const_t<K>>>> Spectrum>
void fftconv_spectrum(const Stream& stream, const TensorView<K>& k, std::int64_t length,
                      const TensorView<Spectrum>& spectrum,
                      const FftconvSpectrumOptions<std::remove_const_t<K>>& options = {}) {
  detail::call(stream, "fftconv_spectrum",
               {{"k", k}, {"k_rev", options.k_rev}, {"spectrum", spectrum}, {"length", length}});
}

/// fftconv with a filter that was prepared for the length of `u`. It already holds any `k_rev`.
template <class T, detail::Holds<T> U, detail::Holds<std::complex<Accumulator<T>>> Spectrum>
void fftconv(const Stream& stream, const TensorView<U>& u, const TensorView<Spectrum>& spectrum,
             const TensorView<T>& y, const FftconvOptions<Accumulator<T>>& options = {}) {
  detail::call(stream, "fftconv_prepared",
               {{"u", u},
                {"spectrum", spectrum},
                {"skip", options.skip},
                {"y", y},
                {"gelu", options.gelu},
                detail::arg_of("epilogue", options.epilogue),
                {"length", u.rank() > 0 ? u.shape()[u.rank() - 1] : 0},
                {"k_rev", options.k_rev}});
}

/// y[k] = sum over t of column[(k - t) mod n] x[t].
template <class T, detail::HoldsOrWidens<T> Column, detail::Holds<T> X>
void circulant_multiply(const Stream& stream, const TensorView<Column>& column,
                        const TensorView<X>& x, const TensorView<T>& y,
                        const CirculantOptions& options = {}) {
  detail::call(stream, "circulant_multiply",
               {{"x", x},
                {"column", column},
                {"y", y},
                {"transposed", options.transposed},
                detail::arg_of("epilogue", options.epilogue)});
}

template <class GradY, detail::HoldsOrWidens<std::remove_const_t<GradY>> Column,
          detail::Holds<std::remove_const_t<GradY>> X>
void circulant_multiply_backward(
    const Stream& stream, const TensorView<GradY>& grad_y, const TensorView<Column>& column,
    const TensorView<X>& x,
    const ToeplitzGradients<std::remove_const_t<X>, std::remove_const_t<Column>>& gradients,
    const CirculantOptions& options = {}) {
  detail::call(stream, "circulant_multiply_backward",
               {{"x", x},
                {"column", column},
                {"transposed", options.transposed},
                detail::arg_of("epilogue", options.epilogue),
                {"grad_x", gradients.x},
                {"grad_column", gradients.column},
                {"grad_row", gradients.row},
                {"grad_y", grad_y}});
}

/// y[k] = sum over t of (column[k - t] if k >= t, else row[t - k]) x[t]. `y` is as long as
/// `column`, and `x` as `row`, whose first entry is not read.
template <class T, detail::HoldsOrWidens<T> Column, detail::Holds<std::remove_const_t<Column>> Row,
          detail::Holds<T> X>
void toeplitz_multiply(const Stream& stream, const TensorView<Column>& column,
                       const TensorView<Row>& row, const TensorView<X>& x, const TensorView<T>& y,
                       const ToeplitzOptions& options = {}) {
  detail::call(stream, "toeplitz_multiply",
               {{"x", x},
                {"column", column},
                {"row", row},
                detail::arg_of("epilogue", options.epilogue),
                {"y", y}});
}

template <class GradY, detail::HoldsOrWidens<std::remove_const_t<GradY>> Column,
          detail::Holds<std::remove_const_t<Column>> Row,
          detail::Holds<std::remove_const_t<GradY>> X>
void toeplitz_multiply_backward(
    const Stream& stream, const TensorView<GradY>& grad_y, const TensorView<Column>& column,
    const TensorView<Row>& row, const TensorView<X>& x,
    const ToeplitzGradients<std::remove_const_t<X>, std::remove_const_t<Column>>& gradients) {
  detail::call(stream, "toeplitz_multiply_backward",
               {{"x", x},
                {"column", column},
                {"row", row},
                {"grad_x", gradients.x},
                {"grad_column", gradients.column},
                {"grad_row", gradients.row},
                {"grad_y", grad_y}});
}

}  // namespace structjit
