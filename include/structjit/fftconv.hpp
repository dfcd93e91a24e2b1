#pragma once

#include <complex>
#include <cstdint>
#include <optional>
#include <type_traits>

#include <structjit/export.hpp>
#include <structjit/stream.hpp>
#include <structjit/tensor.hpp>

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
};

/// `row` is for Toeplitz matrices only.
template <class T, class Tap>
struct ToeplitzGradients {
  std::optional<TensorView<T>> x{};
  std::optional<TensorView<Tap>> column{};
  std::optional<TensorView<Tap>> row{};
};

namespace detail {

/// What a convolution's `first` and `second` are.
enum class FilterForm {
  taps,      ///< k and k_rev.
  spectrum,  ///< The result of fftconv_spectrum, and nothing. It has no gradient.
  circulant,
  transposed_circulant,
  toeplitz,  ///< The first column and the first row.
};

struct ConvolutionMode {
  FilterForm form;
  bool gelu = false;
};

STRUCTJIT_API void convolve(const Stream& stream, ConvolutionMode mode,
                            const TensorView<const void>& x, const TensorView<const void>& first,
                            const TensorView<const void>* second,
                            const TensorView<const void>* skip, const TensorView<void>& y);

STRUCTJIT_API void convolve_backward(
    const Stream& stream, ConvolutionMode mode, const TensorView<const void>& grad_y,
    const TensorView<const void>& x, const TensorView<const void>& first,
    const TensorView<const void>* second, const TensorView<const void>* skip,
    const TensorView<void>* grad_x, const TensorView<void>* grad_first,
    const TensorView<void>* grad_second, const TensorView<void>* grad_skip);

STRUCTJIT_API void fftconv_spectrum(const Stream& stream, std::int64_t length,
                                    const TensorView<const void>& k,
                                    const TensorView<const void>* k_rev,
                                    const TensorView<void>& spectrum);

inline ConvolutionMode circulant_mode(const CirculantOptions& options) {
  return {options.transposed ? FilterForm::transposed_circulant : FilterForm::circulant};
}

}  // namespace detail

/// y[t] = sum over s of (k[(t - s) mod 2L] + k_rev[(s - t) mod 2L]) u[s] + skip u[t], where L is
/// the length of `u`. Each filter has at most 2L taps, and a `k` with at most L is causal.
template <class T, detail::Holds<T> U, detail::HoldsOrWidens<T> K>
void fftconv(const Stream& stream, const TensorView<U>& u, const TensorView<K>& k,
             const TensorView<T>& y, const FftconvOptions<std::remove_const_t<K>>& options = {}) {
  detail::convolve(stream, detail::ConvolutionMode{detail::FilterForm::taps, options.gelu},
                   u.untyped(), k.untyped(), detail::MaybeUntyped(options.k_rev).get(),
                   detail::MaybeUntyped(options.skip).get(), y.untyped());
}

template <class GradY, detail::Holds<std::remove_const_t<GradY>> U,
          detail::HoldsOrWidens<std::remove_const_t<GradY>> K>
void fftconv_backward(
    const Stream& stream, const TensorView<GradY>& grad_y, const TensorView<U>& u,
    const TensorView<K>& k,
    const FftconvGradients<std::remove_const_t<U>, std::remove_const_t<K>>& gradients,
    const FftconvOptions<std::remove_const_t<K>>& options = {}) {
  detail::convolve_backward(
      stream, detail::ConvolutionMode{detail::FilterForm::taps, options.gelu}, grad_y.untyped(),
      u.untyped(), k.untyped(), detail::MaybeUntyped(options.k_rev).get(),
      detail::MaybeUntyped(options.skip).get(), detail::MaybeUntyped(gradients.u).get(),
      detail::MaybeUntyped(gradients.k).get(), detail::MaybeUntyped(gradients.k_rev).get(),
      detail::MaybeUntyped(gradients.skip).get());
}

/// The last extent of a filter's spectrum, for signals of this length.
STRUCTJIT_API std::int64_t fftconv_spectrum_size(std::int64_t length);

/// Prepares a filter for signals of `length` samples.
/// `spectrum` has the channels of `k`, and a contiguous last axis of fftconv_spectrum_size(length).
template <class K, detail::Holds<std::complex<Accumulator<std::remove_const_t<K>>>> Spectrum>
void fftconv_spectrum(const Stream& stream, const TensorView<K>& k, std::int64_t length,
                      const TensorView<Spectrum>& spectrum,
                      const FftconvSpectrumOptions<std::remove_const_t<K>>& options = {}) {
  detail::fftconv_spectrum(stream, length, k.untyped(), detail::MaybeUntyped(options.k_rev).get(),
                           spectrum.untyped());
}

/// fftconv with a prepared filter, which already holds any `k_rev`.
template <class T, detail::Holds<T> U, detail::Holds<std::complex<Accumulator<T>>> Spectrum>
void fftconv(const Stream& stream, const TensorView<U>& u, const TensorView<Spectrum>& spectrum,
             const TensorView<T>& y, const FftconvOptions<Accumulator<T>>& options = {}) {
  detail::convolve(stream, detail::ConvolutionMode{detail::FilterForm::spectrum, options.gelu},
                   u.untyped(), spectrum.untyped(), detail::MaybeUntyped(options.k_rev).get(),
                   detail::MaybeUntyped(options.skip).get(), y.untyped());
}

/// y[k] = sum over t of column[(k - t) mod n] x[t].
template <class T, detail::HoldsOrWidens<T> Column, detail::Holds<T> X>
void circulant_multiply(const Stream& stream, const TensorView<Column>& column,
                        const TensorView<X>& x, const TensorView<T>& y,
                        const CirculantOptions& options = {}) {
  detail::convolve(stream, detail::circulant_mode(options), x.untyped(), column.untyped(), nullptr,
                   nullptr, y.untyped());
}

template <class GradY, detail::HoldsOrWidens<std::remove_const_t<GradY>> Column,
          detail::Holds<std::remove_const_t<GradY>> X>
void circulant_multiply_backward(
    const Stream& stream, const TensorView<GradY>& grad_y, const TensorView<Column>& column,
    const TensorView<X>& x,
    const ToeplitzGradients<std::remove_const_t<X>, std::remove_const_t<Column>>& gradients,
    const CirculantOptions& options = {}) {
  detail::convolve_backward(stream, detail::circulant_mode(options), grad_y.untyped(), x.untyped(),
                            column.untyped(), nullptr, nullptr,
                            detail::MaybeUntyped(gradients.x).get(),
                            detail::MaybeUntyped(gradients.column).get(),
                            detail::MaybeUntyped(gradients.row).get(), nullptr);
}

/// y[k] = sum over t of (column[k - t] if k >= t, else row[t - k]) x[t]. `y` is as long as
/// `column`, and `x` as `row`, whose first entry is not read.
template <class T, detail::HoldsOrWidens<T> Column, detail::Holds<std::remove_const_t<Column>> Row,
          detail::Holds<T> X>
void toeplitz_multiply(const Stream& stream, const TensorView<Column>& column,
                       const TensorView<Row>& row, const TensorView<X>& x, const TensorView<T>& y) {
  const TensorView<const void> first_row = row.untyped();
  detail::convolve(stream, detail::ConvolutionMode{detail::FilterForm::toeplitz}, x.untyped(),
                   column.untyped(), &first_row, nullptr, y.untyped());
}

template <class GradY, detail::HoldsOrWidens<std::remove_const_t<GradY>> Column,
          detail::Holds<std::remove_const_t<Column>> Row,
          detail::Holds<std::remove_const_t<GradY>> X>
void toeplitz_multiply_backward(
    const Stream& stream, const TensorView<GradY>& grad_y, const TensorView<Column>& column,
    const TensorView<Row>& row, const TensorView<X>& x,
    const ToeplitzGradients<std::remove_const_t<X>, std::remove_const_t<Column>>& gradients) {
  const TensorView<const void> first_row = row.untyped();
  detail::convolve_backward(stream, detail::ConvolutionMode{detail::FilterForm::toeplitz},
                            grad_y.untyped(), x.untyped(), column.untyped(), &first_row, nullptr,
                            detail::MaybeUntyped(gradients.x).get(),
                            detail::MaybeUntyped(gradients.column).get(),
                            detail::MaybeUntyped(gradients.row).get(), nullptr);
}

}  // namespace structjit
