#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "core/dtype.hpp"
#include "fft/arguments.hpp"
#include "fft/cuda/factored/arguments.hpp"
#include "fft/steps/arguments.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/ops/common/epilogue.hpp"

// Every Plan of this family takes any strides and any alignment.
namespace structjit::ops::fft {

/// The longest signal. A length that is no power of two is served by up to four times as many
/// points.
inline constexpr std::int64_t kLongestSignal = std::int64_t{1} << 24;
inline constexpr std::int64_t kMostPoints = 4 * kLongestSignal;

/// The longest signal whose length a GPU compiles in, if that is no power of two.
inline constexpr std::int64_t kLongestFixedSignal = 32768;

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

  // A padded bucket may be specialised for a GPU in one of these ways. The CPU has no use for them.
  bool chirp = false;        ///< Only the chirp's kernels are compiled.
  std::int64_t radices = 0;  ///< Only the rounds of these are: see kernels::radix_bit.
  std::int64_t n = 0;        ///< The length is compiled in.
};

inline TransformProblem generic_of(const TransformProblem& own) {
  return {own.dtype, own.kind, own.padded, own.points, own.interleaved, own.signals};
}

/// The generic one.
TransformProblem problem_of(DType real, kernels::TransformKind kind,
                            const kernels::TransformArguments& call);

/// The Problem that asks a device for no more kernels than `call` needs, or for faster ones.
TransformProblem specialized(TransformProblem problem, const kernels::TransformArguments& call,
                             Device device);

void run_transform(Launcher& launcher, DType real, kernels::TransformKind kind,
                   const kernels::TransformArguments& call);

struct ConvolutionCall : kernels::ConvolutionArguments {
  const kernels::EpilogueArguments* epilogue;
};

/// Its Plans get a ConvolutionCall.
struct ConvolutionProblem {
  DType dtype;     ///< Any real type.
  bool wide_taps;  ///< The taps are float beside 16-bit data.
  kernels::ConvolutionPass pass;
  std::int64_t points;
  std::int64_t batch;
  std::int64_t channels;
  const UserCode* epilogue = nullptr;
};

/// Its Plans get kernels::WelchArguments.
struct WelchProblem {
  DType dtype;  ///< f32 or f64.
  std::int64_t points;
  std::int64_t signals;
  std::int64_t segments;
};

/// Its Plan gets kernels::StepArguments.
struct StepProblem {
  DType dtype;  ///< f32 or f64.
};

inline constexpr auto kPreciseTypes = std::span(kDTypeNames).first(2);
inline constexpr auto kRealTypes = std::span(kDTypeNames).first(4);

inline constexpr std::tuple kTransformFields{
    choice_field("dtype", &TransformProblem::dtype, kPreciseTypes),
    choice_field("kind", &TransformProblem::kind, kKindNames),
    flag_field("padded", &TransformProblem::padded),
    size_field("points", &TransformProblem::points, kMostPoints),
    flag_field("interleaved", &TransformProblem::interleaved),
    count_field("signals", &TransformProblem::signals),
    flag_field("chirp", &TransformProblem::chirp),
    optional_multiple_field("radices", &TransformProblem::radices, 1, kernels::kAllRadices),
    optional_multiple_field("n", &TransformProblem::n, 1, kLongestFixedSignal)};

inline constexpr std::tuple kConvolutionFields{
    choice_field("dtype", &ConvolutionProblem::dtype, kRealTypes),
    flag_field("wide_taps", &ConvolutionProblem::wide_taps),
    choice_field("pass", &ConvolutionProblem::pass, kPassNames),
    size_field("points", &ConvolutionProblem::points, kLongestSignal),
    count_field("batch", &ConvolutionProblem::batch),
    count_field("channels", &ConvolutionProblem::channels),
    code_field("epilogue", &ConvolutionProblem::epilogue)};

inline constexpr std::tuple kWelchFields{
    choice_field("dtype", &WelchProblem::dtype, kPreciseTypes),
    size_field("points", &WelchProblem::points, kLongestFusedSegment),
    count_field("signals", &WelchProblem::signals),
    count_field("segments", &WelchProblem::segments)};

inline constexpr std::tuple kStepFields{choice_field("dtype", &StepProblem::dtype, kPreciseTypes)};

extern const OperationOf<TransformProblem, kTransformFields> kTransform;
extern const OperationOf<ConvolutionProblem, kConvolutionFields> kConvolution;
extern const OperationOf<WelchProblem, kWelchFields> kWelch;
extern const OperationOf<StepProblem, kStepFields> kSteps;
extern const Schema kFftconvSchema, kPreparedSchema, kSpectrumSchema, kCirculantSchema,
    kToeplitzSchema, kWelchSchema;

std::vector<Config> cuda_candidates(const TransformProblem& bucket, const Target& target);
std::vector<Config> cpu_candidates(const TransformProblem& bucket, const Target& target);
std::unique_ptr<const Plan> cuda_plan(const TransformProblem& bucket, const Config& config,
                                      const Target& target);
std::unique_ptr<const Plan> cpu_plan(const TransformProblem& bucket, const Config& config,
                                     const Target& target);
std::shared_ptr<const void> set_up_trial(const TransformProblem& problem, Trial& trial);

std::vector<Config> cuda_candidates(const ConvolutionProblem& bucket, const Target& target);
std::vector<Config> cpu_candidates(const ConvolutionProblem& bucket, const Target& target);
std::unique_ptr<const Plan> cuda_plan(const ConvolutionProblem& bucket, const Config& config,
                                      const Target& target);
std::unique_ptr<const Plan> cpu_plan(const ConvolutionProblem& bucket, const Config& config,
                                     const Target& target);
std::shared_ptr<const void> set_up_trial(const ConvolutionProblem& problem, Trial& trial);

std::vector<Config> cuda_candidates(const WelchProblem& bucket, const Target& target);
std::vector<Config> cpu_candidates(const WelchProblem& bucket, const Target& target);
std::unique_ptr<const Plan> cuda_plan(const WelchProblem& bucket, const Config& config,
                                      const Target& target);
std::unique_ptr<const Plan> cpu_plan(const WelchProblem& bucket, const Config& config,
                                     const Target& target);
std::shared_ptr<const void> set_up_trial(const WelchProblem& problem, Trial& trial);

std::shared_ptr<const void> set_up_trial(const StepProblem& problem, Trial& trial);

}  // namespace structjit::ops::fft
