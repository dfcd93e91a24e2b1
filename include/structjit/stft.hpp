#pragma once

#include <complex>
#include <concepts>
#include <cstdint>
#include <optional>

#include <structjit/call.hpp>

// The short-time Fourier transform and its inverse, with the arguments of torch.stft.
//
// Signals are [..., samples], and their spectra [..., frames, frequencies]. PyTorch's result is the
// same memory with those two axes swapped. A backward call takes the options of the forward one.
namespace structjit {

enum class PadMode { reflect, constant, replicate, circular };

template <class Real>
struct StftOptions {
  std::int64_t n_fft = 0;  ///< A frame's length, which must be given.
  /// The default is n_fft / 4.
  std::optional<std::int64_t> hop_length{};
  /// At most n_fft. The default is the length of `window`, or else n_fft.
  std::optional<std::int64_t> win_length{};
  /// [win_length], for the middle of a frame. The default is ones.
  std::optional<TensorView<const Real>> window{};
  /// Pads each end with n_fft / 2 samples, so that frame f is centred on sample f * hop_length.
  bool center = true;
  PadMode pad_mode = PadMode::reflect;
  bool normalized = false;  ///< Divides by the square root of n_fft.
  /// Only the first n_fft / 2 + 1 frequencies. The default is true for a real signal.
  std::optional<bool> onesided{};
};

template <class Real>
struct IstftOptions {
  std::int64_t n_fft = 0;
  std::optional<std::int64_t> hop_length{};
  std::optional<std::int64_t> win_length{};
  std::optional<TensorView<const Real>> window{};
  bool center = true;
  bool normalized = false;
  /// Throws an Error if the window leaves a sample uncovered. A GPU's stream is waited for, to read
  /// the window. Without this, or under graph capture, such samples are NaN.
  bool check_window = true;
};

/// Those that are given are written.
template <class T, class Real>
struct StftGradients {
  std::optional<TensorView<T>> x{};
  std::optional<TensorView<Real>> window{};
};

/// The exponent of the magnitude.
enum class StftPower { magnitude = 1, power = 2 };

namespace detail {

template <class View, class Real>
concept HoldsSamples = Holds<View, Real> || Holds<View, std::complex<Real>>;

template <class Real>
void stft(const Stream& stream, const char* pass, std::initializer_list<Arg> own,
          const StftOptions<Real>& options) {
  call(stream, pass,
       {Arg::group(own),
        {"window", options.window},
        {"n_fft", options.n_fft},
        {"hop_length", options.hop_length},
        {"win_length", options.win_length},
        {"center", options.center},
        {"normalized", options.normalized},
        {"pad_mode", options.pad_mode},
        {"onesided", options.onesided}});
}

template <class Real>
void istft(const Stream& stream, const char* pass, std::initializer_list<Arg> own,
           const IstftOptions<Real>& options) {
  call(stream, pass,
       {Arg::group(own),
        {"window", options.window},
        {"n_fft", options.n_fft},
        {"hop_length", options.hop_length},
        {"win_length", options.win_length},
        {"center", options.center},
        {"normalized", options.normalized},
        {"check_window", options.check_window}});
}

}  // namespace detail

/// There are 1 + (samples - n_fft) / hop_length frames, where the samples include the padding.
template <std::floating_point Real, detail::HoldsSamples<Real> X>
void stft(const Stream& stream, const TensorView<X>& x, const TensorView<std::complex<Real>>& y,
          const StftOptions<Real>& options) {
  detail::stft(stream, "stft", {{"x", x}, {"y", y}}, options);
}

/// The magnitude of `stft`, or its square, which saves writing the complex spectra.
template <std::floating_point Real, detail::HoldsSamples<Real> X>
void stft_power(const Stream& stream, const TensorView<X>& x, const TensorView<Real>& y,
                const StftOptions<Real>& options, StftPower power = StftPower::power) {
  detail::stft(stream, "stft_power", {{"x", x}, {"y", y}, {"power", static_cast<int>(power)}},
               options);
}

/// The signals whose `stft` is nearest to `x`. A real `y` takes one-sided spectra, and a complex
/// one both sides. It may have any length, and is 0 after the last frame.
template <class X, class Y, std::floating_point Real = typename X::value_type>
  requires detail::Holds<X, std::complex<Real>> && detail::HoldsSamples<Y, Real>
void istft(const Stream& stream, const TensorView<X>& x, const TensorView<Y>& y,
           const IstftOptions<Real>& options) {
  detail::istft(stream, "istft", {{"x", x}, {"y", y}}, options);
}

template <class GradY, class X, std::floating_point Real = typename GradY::value_type>
  requires detail::Holds<GradY, std::complex<Real>> && detail::HoldsSamples<X, Real>
void stft_backward(const Stream& stream, const TensorView<GradY>& grad_y, const TensorView<X>& x,
                   const StftGradients<std::remove_const_t<X>, Real>& gradients,
                   const StftOptions<Real>& options) {
  detail::stft(
      stream, "stft_backward",
      {{"x", x}, {"grad_x", gradients.x}, {"grad_window", gradients.window}, {"grad_y", grad_y}},
      options);
}

template <class GradY, class X, std::floating_point Real = std::remove_const_t<GradY>>
  requires detail::Holds<GradY, Real> && detail::HoldsSamples<X, Real>
void stft_power_backward(const Stream& stream, const TensorView<GradY>& grad_y,
                         const TensorView<X>& x,
                         const StftGradients<std::remove_const_t<X>, Real>& gradients,
                         const StftOptions<Real>& options, StftPower power = StftPower::power) {
  detail::stft(stream, "stft_power_backward",
               {{"x", x},
                {"grad_x", gradients.x},
                {"grad_window", gradients.window},
                {"grad_y", grad_y},
                {"power", static_cast<int>(power)}},
               options);
}

template <class GradY, class X, std::floating_point Real = typename X::value_type>
  requires detail::Holds<X, std::complex<Real>> && detail::HoldsSamples<GradY, Real>
void istft_backward(const Stream& stream, const TensorView<GradY>& grad_y, const TensorView<X>& x,
                    const StftGradients<std::complex<Real>, Real>& gradients,
                    const IstftOptions<Real>& options) {
  detail::istft(
      stream, "istft_backward",
      {{"x", x}, {"grad_x", gradients.x}, {"grad_window", gradients.window}, {"grad_y", grad_y}},
      options);
}

}  // namespace structjit
