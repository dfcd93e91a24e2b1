#pragma once

#include <complex>
#include <concepts>
#include <cstdint>
#include <optional>

#include <structjit/export.hpp>
#include <structjit/stream.hpp>
#include <structjit/tensor.hpp>

// The transforms of scipy.fft along one axis, for any length up to 2^24.
//
// `y` has the shape of `x`, but for the transform's own length along the axis. It may be `x` if
// their types and shapes agree. A backward call takes the options of the forward one, and applies
// the adjoint. Complex gradients follow PyTorch's convention.
namespace structjit {

/// Which direction is divided by n. With `ortho`, both are divided by its square root.
enum class FftNorm { backward, ortho, forward };

struct FftOptions {
  int axis = -1;
  /// The input is padded with zeros, or cut, to fit a transform of this many points. The default
  /// is the length of `x`, or for irfft that of `y`.
  std::optional<std::int64_t> n{};
  FftNorm norm = FftNorm::backward;
};

struct DctOptions {
  int type = 2;  ///< 2, 3 or 4.
  int axis = -1;
  std::optional<std::int64_t> n{};
  FftNorm norm = FftNorm::backward;
  /// Weighs the constant or the alternating term so that the rows are orthogonal. The default is
  /// true with FftNorm::ortho only.
  std::optional<bool> orthogonalize{};
};

namespace detail {

enum class Transform { fft, ifft, rfft, irfft, dct, dst };

/// If `adjoint`, it takes `x` as grad_y and writes grad_x to `y`.
STRUCTJIT_API void transform(const Stream& stream, Transform transform, bool adjoint,
                             const DctOptions& options, const TensorView<const void>& x,
                             const TensorView<void>& y);

inline DctOptions widened(const FftOptions& options) {
  return {.axis = options.axis, .n = options.n, .norm = options.norm};
}

}  // namespace detail

template <std::floating_point Real, detail::Holds<std::complex<Real>> X>
void fft(const Stream& stream, const TensorView<X>& x, const TensorView<std::complex<Real>>& y,
         const FftOptions& options = {}) {
  detail::transform(stream, detail::Transform::fft, false, detail::widened(options), x.untyped(),
                    y.untyped());
}

template <std::floating_point Real, detail::Holds<std::complex<Real>> X>
void ifft(const Stream& stream, const TensorView<X>& x, const TensorView<std::complex<Real>>& y,
          const FftOptions& options = {}) {
  detail::transform(stream, detail::Transform::ifft, false, detail::widened(options), x.untyped(),
                    y.untyped());
}

/// `y` has the first n/2 + 1 frequencies.
template <std::floating_point Real, detail::Holds<Real> X>
void rfft(const Stream& stream, const TensorView<X>& x, const TensorView<std::complex<Real>>& y,
          const FftOptions& options = {}) {
  detail::transform(stream, detail::Transform::rfft, false, detail::widened(options), x.untyped(),
                    y.untyped());
}

/// The imaginary parts of frequencies 0 and n/2 are ignored.
template <std::floating_point Real, detail::Holds<std::complex<Real>> X>
void irfft(const Stream& stream, const TensorView<X>& x, const TensorView<Real>& y,
           const FftOptions& options = {}) {
  detail::transform(stream, detail::Transform::irfft, false, detail::widened(options), x.untyped(),
                    y.untyped());
}

template <std::floating_point Real, detail::Holds<Real> X>
void dct(const Stream& stream, const TensorView<X>& x, const TensorView<Real>& y,
         const DctOptions& options = {}) {
  detail::transform(stream, detail::Transform::dct, false, options, x.untyped(), y.untyped());
}

template <std::floating_point Real, detail::Holds<Real> X>
void dst(const Stream& stream, const TensorView<X>& x, const TensorView<Real>& y,
         const DctOptions& options = {}) {
  detail::transform(stream, detail::Transform::dst, false, options, x.untyped(), y.untyped());
}

template <std::floating_point Real, detail::Holds<std::complex<Real>> GradY>
void fft_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                  const TensorView<std::complex<Real>>& grad_x, const FftOptions& options = {}) {
  detail::transform(stream, detail::Transform::fft, true, detail::widened(options),
                    grad_y.untyped(), grad_x.untyped());
}

template <std::floating_point Real, detail::Holds<std::complex<Real>> GradY>
void ifft_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                   const TensorView<std::complex<Real>>& grad_x, const FftOptions& options = {}) {
  detail::transform(stream, detail::Transform::ifft, true, detail::widened(options),
                    grad_y.untyped(), grad_x.untyped());
}

template <std::floating_point Real, detail::Holds<std::complex<Real>> GradY>
void rfft_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                   const TensorView<Real>& grad_x, const FftOptions& options = {}) {
  detail::transform(stream, detail::Transform::rfft, true, detail::widened(options),
                    grad_y.untyped(), grad_x.untyped());
}

template <std::floating_point Real, detail::Holds<Real> GradY>
void irfft_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                    const TensorView<std::complex<Real>>& grad_x, const FftOptions& options = {}) {
  detail::transform(stream, detail::Transform::irfft, true, detail::widened(options),
                    grad_y.untyped(), grad_x.untyped());
}

template <std::floating_point Real, detail::Holds<Real> GradY>
void dct_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                  const TensorView<Real>& grad_x, const DctOptions& options = {}) {
  detail::transform(stream, detail::Transform::dct, true, options, grad_y.untyped(),
                    grad_x.untyped());
}

template <std::floating_point Real, detail::Holds<Real> GradY>
void dst_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                  const TensorView<Real>& grad_x, const DctOptions& options = {}) {
  detail::transform(stream, detail::Transform::dst, true, options, grad_y.untyped(),
                    grad_x.untyped());
}

}  // namespace structjit
