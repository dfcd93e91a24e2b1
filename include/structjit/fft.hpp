#pragma once

#include <complex>
#include <concepts>
#include <cstdint>
#include <optional>

#include <structjit/call.hpp>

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
  int type = 2;  ///< 1 to 4.
  int axis = -1;
  std::optional<std::int64_t> n{};
  FftNorm norm = FftNorm::backward;
  /// Weighs the constant or the alternating term so that the rows are orthogonal. The default is
  /// true with FftNorm::ortho only.
  std::optional<bool> orthogonalize{};
};

namespace detail {

inline void transform(const Stream& stream, const char* name, const Arg& from, const Arg& to,
                      const FftOptions& options) {
  call(stream, name, {from, to, {"axis", options.axis}, {"n", options.n}, {"norm", options.norm}});
}

inline void transform(const Stream& stream, const char* name, const Arg& from, const Arg& to,
                      const DctOptions& options) {
  call(stream, name,
       {from,
        to,
        {"axis", options.axis},
        {"n", options.n},
        {"norm", options.norm},
        {"type", options.type},
        {"orthogonalize", options.orthogonalize}});
}

}  // namespace detail

template <std::floating_point Real, detail::Holds<std::complex<Real>> X>
void fft(const Stream& stream, const TensorView<X>& x, const TensorView<std::complex<Real>>& y,
         const FftOptions& options = {}) {
  detail::transform(stream, "fft", {"x", x}, {"y", y}, options);
}

template <std::floating_point Real, detail::Holds<std::complex<Real>> X>
void ifft(const Stream& stream, const TensorView<X>& x, const TensorView<std::complex<Real>>& y,
          const FftOptions& options = {}) {
  detail::transform(stream, "ifft", {"x", x}, {"y", y}, options);
}

/// `y` has the first n/2 + 1 frequencies.
template <std::floating_point Real, detail::Holds<Real> X>
void rfft(const Stream& stream, const TensorView<X>& x, const TensorView<std::complex<Real>>& y,
          const FftOptions& options = {}) {
  detail::transform(stream, "rfft", {"x", x}, {"y", y}, options);
}

/// The imaginary parts of frequencies 0 and n/2 are ignored.
template <std::floating_point Real, detail::Holds<std::complex<Real>> X>
void irfft(const Stream& stream, const TensorView<X>& x, const TensorView<Real>& y,
           const FftOptions& options = {}) {
  detail::transform(stream, "irfft", {"x", x}, {"y", y}, options);
}

template <std::floating_point Real, detail::Holds<Real> X>
void dct(const Stream& stream, const TensorView<X>& x, const TensorView<Real>& y,
         const DctOptions& options = {}) {
  detail::transform(stream, "dct", {"x", x}, {"y", y}, options);
}

template <std::floating_point Real, detail::Holds<Real> X>
void dst(const Stream& stream, const TensorView<X>& x, const TensorView<Real>& y,
         const DctOptions& options = {}) {
  detail::transform(stream, "dst", {"x", x}, {"y", y}, options);
}

template <std::floating_point Real, detail::Holds<Real> X>
void idct(const Stream& stream, const TensorView<X>& x, const TensorView<Real>& y,
          const DctOptions& options = {}) {
  detail::transform(stream, "idct", {"x", x}, {"y", y}, options);
}

template <std::floating_point Real, detail::Holds<Real> X>
void idst(const Stream& stream, const TensorView<X>& x, const TensorView<Real>& y,
          const DctOptions& options = {}) {
  detail::transform(stream, "idst", {"x", x}, {"y", y}, options);
}

template <std::floating_point Real, detail::Holds<std::complex<Real>> GradY>
void fft_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                  const TensorView<std::complex<Real>>& grad_x, const FftOptions& options = {}) {
  detail::transform(stream, "fft_backward", {"grad_x", grad_x}, {"grad_y", grad_y}, options);
}

template <std::floating_point Real, detail::Holds<std::complex<Real>> GradY>
void ifft_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                   const TensorView<std::complex<Real>>& grad_x, const FftOptions& options = {}) {
  detail::transform(stream, "ifft_backward", {"grad_x", grad_x}, {"grad_y", grad_y}, options);
}

template <std::floating_point Real, detail::Holds<std::complex<Real>> GradY>
void rfft_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                   const TensorView<Real>& grad_x, const FftOptions& options = {}) {
  detail::transform(stream, "rfft_backward", {"grad_x", grad_x}, {"grad_y", grad_y}, options);
}

template <std::floating_point Real, detail::Holds<Real> GradY>
void irfft_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                    const TensorView<std::complex<Real>>& grad_x, const FftOptions& options = {}) {
  detail::transform(stream, "irfft_backward", {"grad_x", grad_x}, {"grad_y", grad_y}, options);
}

template <std::floating_point Real, detail::Holds<Real> GradY>
void dct_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                  const TensorView<Real>& grad_x, const DctOptions& options = {}) {
  detail::transform(stream, "dct_backward", {"grad_x", grad_x}, {"grad_y", grad_y}, options);
}

template <std::floating_point Real, detail::Holds<Real> GradY>
void dst_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                  const TensorView<Real>& grad_x, const DctOptions& options = {}) {
  detail::transform(stream, "dst_backward", {"grad_x", grad_x}, {"grad_y", grad_y}, options);
}

template <std::floating_point Real, detail::Holds<Real> GradY>
void idct_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                   const TensorView<Real>& grad_x, const DctOptions& options = {}) {
  detail::transform(stream, "idct_backward", {"grad_x", grad_x}, {"grad_y", grad_y}, options);
}

template <std::floating_point Real, detail::Holds<Real> GradY>
void idst_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                   const TensorView<Real>& grad_x, const DctOptions& options = {}) {
  detail::transform(stream, "idst_backward", {"grad_x", grad_x}, {"grad_y", grad_y}, options);
}

}  // namespace structjit
