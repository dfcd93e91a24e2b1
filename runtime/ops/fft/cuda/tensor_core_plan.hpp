#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "runtime/ops/fft/schema.hpp"

// The Config `tensor_core` of a 16-bit convolution. The grid has at most `workers` blocks, or
// clusters for signals of more than 8192 points, and `occupancy` blocks fit on a multiprocessor.
namespace structjit::ops::fft {

inline constexpr std::string_view kTensorCoreKernel = "tensor_core";

/// Nothing if the kernel does not serve the bucket on this Target.
std::optional<Config> tensor_core_config(const ConvolutionProblem& bucket, const Target& target);

/// Whether it should come before the float32 kernels. That is known only for an H100.
bool tensor_cores_pay(const ConvolutionProblem& bucket, const Target& target);

std::unique_ptr<const Plan> tensor_core_plan(const ConvolutionProblem& bucket, const Config& config,
                                             const Target& target);

}  // namespace structjit::ops::fft
