#pragma once

#include "fft/steps/arguments.hpp"
#include "runtime/engine/operation_of.hpp"
#include "runtime/ops/fft/problem.hpp"

namespace structjit::fourier {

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
    count_field("signals", &TransformProblem::signals)};

inline constexpr std::tuple kConvolutionFields{
    choice_field("dtype", &ConvolutionProblem::dtype, kRealTypes),
    flag_field("wide_taps", &ConvolutionProblem::wide_taps),
    choice_field("pass", &ConvolutionProblem::pass, kPassNames),
    size_field("points", &ConvolutionProblem::points, kLongestSignal),
    count_field("batch", &ConvolutionProblem::batch),
    count_field("channels", &ConvolutionProblem::channels)};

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

}  // namespace structjit::fourier
