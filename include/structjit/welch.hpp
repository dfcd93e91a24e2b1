#pragma once

#include <complex>
#include <concepts>
#include <cstdint>
#include <optional>

#include <structjit/call.hpp>

namespace structjit {

/// Periodic, as scipy.signal.get_window makes them.
enum class Window { hann, hamming, blackman, blackmanharris, nuttall, flattop, boxcar };
enum class Detrend { constant, linear, none };
enum class WelchScaling { density, spectrum };
enum class WelchAverage { mean, median };

/// The arguments of scipy.signal.welch.
struct WelchOptions {
  double fs = 1;
  Window window = Window::hann;
  /// At most the signal's length. The default is the length of a given window, or else 256 or the
  /// signal's length, whichever is less.
  std::optional<std::int64_t> nperseg{};
  /// Less than `nperseg`. The default is half of it.
  std::optional<std::int64_t> noverlap{};
  /// At least `nperseg`, which is the default.
  std::optional<std::int64_t> nfft{};
  Detrend detrend = Detrend::constant;
  /// A complex signal always has both sides.
  bool return_onesided = true;
  WelchScaling scaling = WelchScaling::density;
  int axis = -1;
  WelchAverage average = WelchAverage::mean;
};

template <class Real>
struct WelchTensors {
  /// [nperseg]. It takes the place of the named window.
  std::optional<TensorView<const Real>> window{};
  /// [1, blocks, log2(nfft), nfft/2, 2, 2]. The FFT, which has no normalisation, is replaced by a
  /// bit reversal and then this butterfly, with increasing strides.
  std::optional<TensorView<const std::complex<Real>>> twiddle{};
};

namespace detail {

template <class Real>
void welch(const Stream& stream, const char* pass, std::initializer_list<Arg> data,
           const WelchOptions& options, const WelchTensors<Real>& tensors) {
  call(stream, pass,
       {Arg::group(data),
        {"window", tensors.window},
        {"twiddle", tensors.twiddle},
        {"fs", options.fs},
        {"named_window", tensors.window ? nullptr : &options.window},
        {"nperseg", options.nperseg},
        {"noverlap", options.noverlap},
        {"nfft", options.nfft},
        {"detrend", options.detrend},
        {"return_onesided", options.return_onesided},
        {"scaling", options.scaling},
        {"axis", options.axis},
        {"average", options.average}});
}

template <class View, class Real>
concept HoldsRealOrComplex = Holds<View, Real> || Holds<View, std::complex<Real>>;

}  // namespace detail

/// Welch's estimate of the power spectrum of `x`. `power` has the shape of `x`, but for
/// nfft/2 + 1 frequencies along the axis, or nfft if it has both sides.
template <std::floating_point Real, detail::HoldsRealOrComplex<Real> X>
void welch(const Stream& stream, const TensorView<X>& x, const TensorView<Real>& power,
           const WelchOptions& options = {}, const WelchTensors<Real>& tensors = {}) {
  detail::welch(stream, "welch", {{"x", x}, {"power", power}}, options, tensors);
}

/// The gradient of the signal. The window and the twiddle count as constants.
template <class GradPower, detail::HoldsRealOrComplex<std::remove_const_t<GradPower>> T,
          detail::Holds<T> X>
void welch_backward(const Stream& stream, const TensorView<GradPower>& grad_power,
                    const TensorView<X>& x, const TensorView<T>& grad_x,
                    const WelchOptions& options = {},
                    const WelchTensors<std::remove_const_t<GradPower>>& tensors = {}) {
  detail::welch(stream, "welch_backward",
                {{"x", x}, {"grad_x", grad_x}, {"grad_power", grad_power}}, options, tensors);
}

}  // namespace structjit
