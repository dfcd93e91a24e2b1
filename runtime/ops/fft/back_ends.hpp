#pragma once

#include <memory>
#include <vector>

#include "runtime/engine/config.hpp"
#include "runtime/engine/plan.hpp"
#include "runtime/ops/fft/problem.hpp"

// The policies and Plans of each back end.
namespace structjit::fourier {

std::vector<Config> cpu_candidates(const TransformProblem& bucket, const Target& target);
std::vector<Config> cpu_candidates(const ConvolutionProblem& bucket, const Target& target);
std::vector<Config> cpu_candidates(const WelchProblem& bucket, const Target& target);
std::vector<Config> cuda_candidates(const TransformProblem& bucket, const Target& target);
std::vector<Config> cuda_candidates(const ConvolutionProblem& bucket, const Target& target);
std::vector<Config> cuda_candidates(const WelchProblem& bucket, const Target& target);

using PlanPointer = std::unique_ptr<const Plan>;
PlanPointer cpu_plan(const TransformProblem& bucket, const Config& config, const Target& target);
PlanPointer cpu_plan(const ConvolutionProblem& bucket, const Config& config, const Target& target);
PlanPointer cpu_plan(const WelchProblem& bucket, const Config& config, const Target& target);
PlanPointer cuda_plan(const TransformProblem& bucket, const Config& config, const Target& target);
PlanPointer cuda_plan(const ConvolutionProblem& bucket, const Config& config, const Target& target);
PlanPointer cuda_plan(const WelchProblem& bucket, const Config& config, const Target& target);

}  // namespace structjit::fourier
