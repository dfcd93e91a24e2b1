#pragma once

#include "fft/steps/arguments.hpp"
#include "runtime/engine/operation_of.hpp"
#include "runtime/ops/fft/back_ends.hpp"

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

// What each operation has of its own, as in Operation.
std::vector<Config> cpu_candidates(const StepProblem& bucket, const Target& target);
std::vector<Config> cuda_candidates(const StepProblem& bucket, const Target& target);
PlanPointer cpu_plan(const StepProblem& bucket, const Config& config, const Target& target);
PlanPointer cuda_plan(const StepProblem& bucket, const Config& config, const Target& target);
double traffic_of(const TransformProblem& problem);
double traffic_of(const ConvolutionProblem& problem);
double traffic_of(const WelchProblem& problem);
double traffic_of(const StepProblem& problem);
std::shared_ptr<const void> set_up_trial(const TransformProblem& problem, Trial& trial);
std::shared_ptr<const void> set_up_trial(const ConvolutionProblem& problem, Trial& trial);
std::shared_ptr<const void> set_up_trial(const WelchProblem& problem, Trial& trial);
std::shared_ptr<const void> set_up_trial(const StepProblem& problem, Trial& trial);

template <class Typed, const auto& kMembers>
class FourierOperation final : public OperationOf<Typed, kMembers> {
 public:
  constexpr explicit FourierOperation(std::string_view name) : name_(name) {}

  [[nodiscard]] std::string_view name() const override { return name_; }

  [[nodiscard]] std::vector<Config> candidates(const Problem& bucket,
                                               const Target& target) const override {
    const Typed own = this->restore(bucket);
    return target.kind == DeviceKind::cuda ? cuda_candidates(own, target)
                                           : cpu_candidates(own, target);
  }

  [[nodiscard]] PlanPointer plan(const Problem& bucket, const Config& config,
                                 const Target& target) const override {
    const Typed own = this->restore(bucket);
    return target.kind == DeviceKind::cuda ? cuda_plan(own, config, target)
                                           : cpu_plan(own, config, target);
  }

  [[nodiscard]] double bytes_moved(const Problem& problem) const override {
    return traffic_of(this->restore(problem));
  }

  [[nodiscard]] std::shared_ptr<const void> set_up(const Problem& problem,
                                                   Trial& trial) const override {
    return set_up_trial(this->restore(problem), trial);
  }

 private:
  std::string_view name_;
};

inline constexpr FourierOperation<TransformProblem, kTransformFields> kTransform{"fft"};
inline constexpr FourierOperation<ConvolutionProblem, kConvolutionFields> kConvolution{"fftconv"};
inline constexpr FourierOperation<WelchProblem, kWelchFields> kWelch{"welch"};
inline constexpr FourierOperation<StepProblem, kStepFields> kSteps{"fft_steps"};

}  // namespace structjit::fourier
