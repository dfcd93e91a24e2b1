#pragma once

#include "kit/basics.hpp"

// What the host passes to the kernels of the Fourier family. The library includes this file too.
namespace structjit::kernels {

/// SciPy's transforms, with no normalisation: the inverses lack their 1/n.
enum class TransformKind { fft, ifft, rfft, irfft, dct2, dct3, dct4, dst2, dst3, dst4 };

/// The signals of a call, numbered by two axes.
struct SignalCount {
  i64 outer;
  i64 inner;

  [[nodiscard]] constexpr i64 total() const { return outer * inner; }
};

/// [outer, inner, length]. Positions from `length` on read as zero, and are not written.
struct Signals {
  void* data;  ///< Null, with a length of 0, if the tensor is absent.
  i64 outer_stride;
  i64 inner_stride;
  i64 stride;
  int length;
};

/// The lengths of `input` and `output` are at most those that a transform of `n` points has.
struct TransformArguments {
  SignalCount count;
  int n;
  Signals input;
  Signals output;
  double scale;
  /// A further factor for the terms that normalisations and adjoints treat apart: frequencies 0 and
  /// n/2 of rfft and irfft, frequency 0 of dct2 and dct3, and frequency n - 1 of dst2 and dst3.
  double edge_scale;
};

/// The taps of real filters, one for each `inner` signal. The tap at lag d, where d lies strictly
/// between -input.length and output.length, is forward[d mod period] + reversed[-d mod period].
struct Taps {
  Signals forward;
  Signals reversed;
  int period;                 ///< At least the longer of those two lengths.
  bool drops_first_reversed;  ///< reversed[0] counts as zero, as in a Toeplitz matrix's first row.
};

/// One value for each `inner` signal, with the data's type or, if `wide`, its accumulator's.
struct Channels {
  void* data;
  i64 stride;
  bool wide;
};

enum class ConvolutionPass {
  spectrum,       ///< `taps` to `spectrum`. The outer count is 1.
  plain,          ///< output[t] = sum over s of tap[t - s] input[s], plus skip input[t].
  gelu,           ///< The same, through the GELU with erf.
  gelu_gradient,  ///< `other` times the derivative of that GELU.
  correlation,    ///< The gradients of `taps` and `skip`, where `other` is that of the output.
};

/// A convolution of `points`, a power of two that is at least both lengths, is done modulo
/// x^points - i. So real signals need no padding, and no pairing of frequencies. A filter's
/// spectrum is the sum over d of tap[d] exp(-2 pi i d (k - 1/4) / points), for each k below
/// `points`.
///
/// In the `spectrum` and `correlation` passes, `output` has only its length.
struct ConvolutionArguments {
  SignalCount count;
  Signals input;
  Signals output;
  Signals other;
  Taps taps;
  Signals spectrum;  ///< Complex, and contiguous along its length.
  Channels skip;
  bool adjoint;  ///< Takes tap[s - t], by the conjugate of the spectrum.
};

/// The mean of the segments' periodograms. Each segment is `window.length` real samples, less their
/// mean if `removes_mean`, times the window, and padded with zeros to a power of two.
struct WelchArguments {
  SignalCount count;
  Signals input;
  Signals window;  ///< One signal, with the type of the input.
  Signals output;  ///< All the frequencies, or those up to the middle with the rest folded in.
  i64 segments;
  i64 hop;
  double scale;  ///< For the sum over the segments.
  bool removes_mean;
  bool one_sided;
};

}  // namespace structjit::kernels
