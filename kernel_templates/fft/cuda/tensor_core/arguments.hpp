#pragma once

#include "fft/arguments.hpp"

// What the host passes to the tensor-core convolution. The library includes this file too.
namespace structjit::kernels {

/// A signal of `points` is `points / 256` tiles of 16 by 16. A warp has up to four, and a block up
/// to 32. A longer signal belongs to a cluster.
struct TensorCoreShape {
  static constexpr int kTilePoints = 256;
  static constexpr int kLeastPoints = 512;
  static constexpr int kMostBlockPoints = 8192;
  static constexpr int kMostPoints = 32768;
  /// The largest magnitude in each of a cluster's warps.
  static constexpr int kPeakBytes = 128;

  int points;

  [[nodiscard]] constexpr int block_points() const { return smallest(points, kMostBlockPoints); }
  [[nodiscard]] constexpr int cluster() const { return points / block_points(); }
  [[nodiscard]] constexpr int tiles() const { return block_points() / kTilePoints; }
  [[nodiscard]] constexpr int warp_tiles() const { return smallest(tiles(), 4); }
  [[nodiscard]] constexpr int warps() const { return tiles() / warp_tiles(); }
  [[nodiscard]] constexpr int threads() const { return 32 * warps(); }

  // Shared memory has buffers of complex f16, the next spectrum, the next samples, two sets of
  // peaks and two mbarriers.
  [[nodiscard]] constexpr int buffers() const { return cluster() > 1 ? 4 : 2; }
  [[nodiscard]] constexpr int buffer_bytes() const { return 4 * block_points(); }
  [[nodiscard]] constexpr int spectrum_offset() const { return buffers() * buffer_bytes(); }
  [[nodiscard]] constexpr int samples_offset() const {
    return spectrum_offset() + 8 * block_points();
  }
  [[nodiscard]] constexpr int peaks_offset() const { return samples_offset() + 2 * block_points(); }
  [[nodiscard]] constexpr int barriers_offset() const { return peaks_offset() + 2 * kPeakBytes; }
  [[nodiscard]] constexpr int shared_bytes() const { return barriers_offset() + 16; }
};

/// Sums of squares over one warp's part of a signal, from which its rounding error is estimated.
/// They are those of the scaled signal and spectrum.
struct alignas(16) Energies {
  float input;
  float spectrum;
  float product;  ///< Of the complex convolution, of which the output is the real part.
  float output;
  float strongest;  ///< No sum, but the largest square in the transform of the input.
};

/// The signals are numbered channel by channel. Each block or cluster takes a run of `share` of
/// them, and the first `longer` take one more.
struct TensorCoreArguments : ConvolutionArguments {
  Energies* energies;  ///< For each signal and warp.
  /// From a channel's last signal to the next one's first.
  i64 input_wrap;
  i64 output_wrap;
  int share;
  int longer;
  /// These say that the signals are whole, aligned runs of 16 bytes.
  bool vector_input;
  bool vector_output;
};

}  // namespace structjit::kernels
