#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

#include "fft/cuda/arguments.hpp"
#include "runtime/engine/config.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/plan.hpp"
#include "runtime/ops/fft/schema.hpp"

// The Configs of the Fourier family on a GPU.
//
//   whole   A block has `lines` whole transforms, and a thread `radix` points of one. `occupancy`
//           blocks must fit on a multiprocessor.
//   staged  The same for the columns of a transform and then for its rows. It takes `batch`
//           signals at a time.
//
// Welch's are all `whole`, and have `dense` if only an unpadded line fits in shared memory.
//
// A padded bucket's Config has more. Under `own_filter` the kernels that convolve with a chirp also
// transform it. The rest is described with FactoredPasses.
namespace structjit::ops::fft {

/// The length of the complex transforms that serve a Problem. A chirp leaves half of its own empty.
inline std::int64_t complex_points(const TransformProblem& bucket) {
  if (bucket.padded || bucket.points == 1) return std::max<std::int64_t>(bucket.points, 2);
  return bucket.kind <= kernels::TransformKind::ifft ? bucket.points : bucket.points / 2;
}

/// A line of `length` points under a Config.
struct LineShape {
  DType real;
  int length;
  int radix;
  int lines;
  bool interleaved_before = false;
  bool interleaved_after = false;
  bool dense = false;  ///< Shared memory has no padding against bank conflicts.

  [[nodiscard]] int threads() const { return lines * length / radix; }
  [[nodiscard]] int shared_bytes() const;

  /// Adds the members that kernels::LineTransform takes.
  [[nodiscard]] KernelInstance instantiate(KernelSource source, std::string_view header,
                                           std::string_view body, std::string_view name) const;
};

/// The rows of a staged transform are as long as its columns, or twice as long.
constexpr std::int64_t column_length(std::int64_t points) {
  return std::int64_t{1} << (kernels::log2_of(points) / 2);
}

/// A Plan made of transforms of one length, each from a source to a sink in kernel_templates/fft.
class PassPlan : public Plan {
 protected:
  struct Callbacks {
    std::string_view header;
    KernelSource members;  ///< What the two need beyond a Pass's own.
    std::string_view source;
    std::string_view sink;
    bool inverse = false;
    bool sink_needs_mirror = false;
    std::string_view filter{};  ///< The source of a convolution that transforms its own filter.
    const UserCode* epilogue = nullptr;  ///< For the sink of a convolution.
  };

  /// The kernels of one transform.
  struct Transform {
    std::size_t first;
    std::optional<std::size_t> rows;
    std::optional<std::size_t> mirrored{};
    std::optional<std::size_t> columns_back{};
    bool makes_filter = false;
  };

  PassPlan(DType data, std::int64_t points, bool interleaved, Config config, std::string_view name);

  Transform add_transform(const Callbacks& callbacks,
                          kernels::Filtering filtering = kernels::Filtering::none);

  /// A convolution does not divide by the number of points.
  void run(Launcher& launcher, const Transform& transform, kernels::PassArguments arguments,
           const kernels::EpilogueArguments* epilogue = nullptr) const;

  /// Dense complex signals of the transform's length.
  [[nodiscard]] kernels::Signals scratch_spectra(Launcher& launcher,
                                                 kernels::SignalCount count) const;

  [[nodiscard]] DType real() const { return accumulator_of(data_); }
  [[nodiscard]] DType complex() const { return real() == DType::f32 ? DType::c64 : DType::c128; }
  [[nodiscard]] std::int64_t points() const { return points_; }

 private:
  [[nodiscard]] bool is_staged() const { return config_.kernel == "staged"; }
  [[nodiscard]] KernelSource source_of(const Callbacks& callbacks) const;
  std::size_t add_stage(const Callbacks& callbacks, kernels::Stage stage,
                        kernels::Filtering filtering);

  DType data_;
  std::int64_t points_;
  bool interleaved_;
  Config config_;
  int lines_;
  int batch_;
  std::string_view name_;
};

}  // namespace structjit::ops::fft
