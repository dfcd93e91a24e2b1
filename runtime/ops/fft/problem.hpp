#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "fft/arguments.hpp"
#include "runtime/core/dtype.hpp"

// Every Plan of this family takes any strides and any alignment.
namespace structjit::fourier {

/// The longest signal. A length that is no power of two is served by up to four times as many
/// points.
inline constexpr std::int64_t kLongestSignal = std::int64_t{1} << 24;
inline constexpr std::int64_t kMostPoints = 4 * kLongestSignal;

/// The longest segment that the fused Welch kernels take.
inline constexpr std::int64_t kLongestFusedSegment = 4096;

/// In the order of the enumerations. These spellings are stored in files.
inline constexpr std::array<std::string_view, 10> kKindNames{
    "fft", "ifft", "rfft", "irfft", "dct2", "dct3", "dct4", "dst2", "dst3", "dst4"};
inline constexpr std::array<std::string_view, 5> kPassNames{"spectrum", "plain", "gelu",
                                                            "gelu_gradient", "correlation"};

/// Its Plans get kernels::TransformArguments.
struct TransformProblem {
  DType dtype;  ///< f32 or f64. Complex operands have parts of this type.
  kernels::TransformKind kind;
  /// If `padded`, n is a run-time argument, and `points` is a power of two from 2n - 1 up: the
  /// transform becomes a convolution with a chirp. Otherwise n is `points`, and at least 2.
  bool padded;
  std::int64_t points;
  bool interleaved;  ///< Adjacent signals lie closer than adjacent points. It only guides tuning.
  std::int64_t signals;
};

/// Its Plans get kernels::ConvolutionArguments.
struct ConvolutionProblem {
  DType dtype;     ///< Any real type.
  bool wide_taps;  ///< The taps are float beside 16-bit data.
  kernels::ConvolutionPass pass;
  std::int64_t points;
  std::int64_t batch;
  std::int64_t channels;
};

/// Its Plans get kernels::WelchArguments.
struct WelchProblem {
  DType dtype;  ///< f32 or f64.
  std::int64_t points;
  std::int64_t signals;
  std::int64_t segments;
};

}  // namespace structjit::fourier
