#pragma once

#include "fft/stft/arguments.hpp"
#include "runtime/ops/fft/schema.hpp"

// The short-time Fourier transform. Its Plans take any strides and any alignment.
namespace structjit::ops::fft {

inline constexpr std::int64_t kLongestFusedFrame = 4096;

/// In the order of the enumeration. These spellings are stored in files.
inline constexpr std::array<std::string_view, 3> kOutputNames{"complex", "magnitude", "power"};

/// The one-sided spectra of real signals, in one kernel. Its Plans get kernels::StftArguments.
struct StftProblem {
  DType dtype;  ///< f32 or f64.
  kernels::StftOutput output;
  std::int64_t size;    ///< Of a frame. It is one that `is_fused`.
  std::int64_t frames;  ///< Of all the signals.
};

/// Whether a frame is even, fits on chip, and has only small prime factors.
bool is_fused(DType real, std::int64_t size);

/// Its Plan gets kernels::FrameStepArguments.
struct FrameStepProblem {
  DType dtype;  ///< f32 or f64.
};

inline constexpr std::tuple kStftFields{
    choice_field("dtype", &StftProblem::dtype, kPreciseTypes),
    choice_field("output", &StftProblem::output, kOutputNames),
    multiple_field("size", &StftProblem::size, 2, kLongestFusedFrame),
    count_field("frames", &StftProblem::frames)};

inline constexpr std::tuple kFrameStepFields{
    choice_field("dtype", &FrameStepProblem::dtype, kPreciseTypes)};

extern const OperationOf<StftProblem, kStftFields> kStft;
extern const OperationOf<FrameStepProblem, kFrameStepFields> kFrameSteps;
extern const Schema kStftSchema, kStftPowerSchema, kIstftSchema;

std::vector<Config> cuda_candidates(const StftProblem& bucket, const Target& target);
std::vector<Config> cpu_candidates(const StftProblem& bucket, const Target& target);
std::unique_ptr<const Plan> cuda_plan(const StftProblem& bucket, const Config& config,
                                      const Target& target);
std::unique_ptr<const Plan> cpu_plan(const StftProblem& bucket, const Config& config,
                                     const Target& target);

}  // namespace structjit::ops::fft
