#pragma once

#include <bit>
#include <cstdint>
#include <filesystem>
#include <type_traits>
#include <vector>

#include <structjit/export.hpp>
#include <structjit/stream.hpp>
#include <structjit/tensor.hpp>

// Finds the butterfly of a matrix, by training or by factorising it. These calls wait for the
// stream, so they cannot be captured in a graph.
namespace structjit {

/// How far a butterfly's matrix, as its kernel computes it, is from the one that was asked for.
/// For a DFT past n = 4096 it is measured on a sample of the columns.
struct Residual {
  double peak = 0;       ///< The largest error of an entry, over the largest entry.
  double frobenius = 0;  ///< The norm of the errors, over that of the entries.
};

/// In host memory. To run it, copy `twiddle` to a Buffer of `shape()`, and give that to `welch`, or
/// to `butterfly_multiply` after any `bit_reverse`.
struct LearnedButterfly {
  std::int64_t size = 0;
  /// The input is bit-reversed first.
  bool bit_reversal = true;
  /// One block, with increasing strides.
  std::vector<c64> twiddle{};
  Residual residual{};
  /// 0 if it was factorised.
  int training_steps = 0;

  [[nodiscard]] Dims shape() const {
    return {1, 1, std::countr_zero(static_cast<std::uint64_t>(size)), size / 2, 2, 2};
  }
};

/// Adam, from random unitary twiddles, at a rate that falls to zero along a cosine.
struct TrainingOptions {
  int steps = 1500;
  int batch = 16;
  double rate = 0.03;
  std::uint64_t seed = 0;
};

struct LearnFftOptions {
  /// The inverse transform, which divides by n.
  bool inverse = false;
  TrainingOptions training{};
};

struct LearnButterflyOptions {
  bool bit_reversal = true;
  TrainingOptions training{};
};

struct FactorizeOptions {
  bool bit_reversal = true;
};

namespace detail {

STRUCTJIT_API LearnedButterfly learn_butterfly(const Stream& stream,
                                               const TensorView<const void>& matrix,
                                               const LearnButterflyOptions& options);

STRUCTJIT_API LearnedButterfly factorize_butterfly(const Stream& stream,
                                                   const TensorView<const void>& matrix,
                                                   const FactorizeOptions& options);

}  // namespace detail

/// Trains a butterfly to the DFT of size n, a power of two from 2 to 2^20.
STRUCTJIT_API LearnedButterfly learn_fft(const Stream& stream, std::int64_t n,
                                         const LearnFftOptions& options = {});

/// Trains a butterfly to `matrix`, which is [n, n] and on the CPU, for a power of two from 2 to
/// 8192. Few matrices are butterflies, so check the residual.
template <class T>
  requires Element<std::remove_const_t<T>>
LearnedButterfly learn_butterfly(const Stream& stream, const TensorView<T>& matrix,
                                 const LearnButterflyOptions& options = {}) {
  return detail::learn_butterfly(stream, matrix.untyped(), options);
}

/// The same with no training, by the hierarchical SVD. It is exact if `matrix` is a butterfly.
template <class T>
  requires Element<std::remove_const_t<T>>
LearnedButterfly factorize_butterfly(const Stream& stream, const TensorView<T>& matrix,
                                     const FactorizeOptions& options = {}) {
  return detail::factorize_butterfly(stream, matrix.untyped(), options);
}

/// Replaces the file in one step. If that fails, what was there stays.
STRUCTJIT_API void save_butterfly(const LearnedButterfly& butterfly,
                                  const std::filesystem::path& path);

STRUCTJIT_API LearnedButterfly load_butterfly(const std::filesystem::path& path);

}  // namespace structjit
