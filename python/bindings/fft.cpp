#include <structjit/fft.hpp>
#include <structjit/fftconv.hpp>
#include <structjit/welch.hpp>

#include "python/bindings/calls.hpp"
#include "python/bindings/parts.hpp"

// Enumerations come as their numbers, from the package's lists of names.
namespace structjit::python {
namespace {

void transform(const Stream& stream, const Input& x, const Output& y, int kind, bool adjoint,
               int type, int axis, std::int64_t n, int norm, bool orthogonalize) {
  detail::transform(stream, static_cast<detail::Transform>(kind), adjoint,
                    {type, axis, n, static_cast<FftNorm>(norm), orthogonalize}, x, y);
}

void convolve(const Stream& stream, const Input& x, const Input& first, const Input* second,
              const Input* skip, const Output& y, int form, bool gelu) {
  detail::convolve(stream, {static_cast<detail::FilterForm>(form), gelu}, x, first, second, skip,
                   y);
}

void convolve_backward(const Stream& stream, const Input& grad_y, const Input& x,
                       const Input& first, const Input* second, const Input* skip,
                       const Output* grad_x, const Output* grad_first, const Output* grad_second,
                       const Output* grad_skip, int form, bool gelu) {
  detail::convolve_backward(stream, {static_cast<detail::FilterForm>(form), gelu}, grad_y, x, first,
                            second, skip, grad_x, grad_first, grad_second, grad_skip);
}

void filter_spectrum(const Stream& stream, const Input& k, const Input* k_rev,
                     const Output& spectrum, std::int64_t length) {
  detail::fftconv_spectrum(stream, length, k, k_rev, spectrum);
}

/// With `grad_power` it is the backward pass, and `result` is the gradient of `x`.
void welch(const Stream& stream, const Input& x, const Input* weights, const Input* twiddle,
           const Input* grad_power, const Output& result, double fs, int window,
           std::int64_t nperseg, std::int64_t noverlap, std::int64_t nfft, int detrend,
           bool one_sided, int scaling, int axis, int average) {
  const WelchOptions options{
      fs,   static_cast<Window>(window),       nperseg,   noverlap,
      nfft, static_cast<Detrend>(detrend),     one_sided, static_cast<WelchScaling>(scaling),
      axis, static_cast<WelchAverage>(average)};
  if (grad_power == nullptr) {
    detail::welch(stream, options, x, weights, twiddle, result);
  } else {
    detail::welch_backward(stream, options, *grad_power, x, weights, twiddle, result);
  }
}

}  // namespace

void bind_fft(nb::module_& module) {
  define_call(module, "transform", transform);
  define_call(module, "convolve", convolve);
  define_call(module, "convolve_backward", convolve_backward);
  define_call(module, "fftconv_spectrum", filter_spectrum);
  define_call(module, "welch", welch);
}

}  // namespace structjit::python
