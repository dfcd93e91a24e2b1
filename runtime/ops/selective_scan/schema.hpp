#pragma once

#include "runtime/engine/operation.hpp"
#include "runtime/ops/common/channelwise.hpp"
#include "selective_scan/arguments.hpp"

namespace structjit::ops::selective_scan {

using kernels::selective_scan::Arguments;

/// A step call is a forward pass of length 1.
struct ScanProblem {
  channelwise::DataType type;
  bool backward;
  bool time_last;
  bool split;             ///< Time is cut into segments that run side by side: see splits_time.
  std::int64_t states;    ///< With their padding.
  std::int64_t elements;  ///< Of u.

  [[nodiscard]] DType dtype() const { return channelwise::dtype_of_data(type); }
};

inline constexpr std::tuple kScanFields{
    choice_field("dtype", &ScanProblem::type, channelwise::kDataTypeNames),
    flag_field("backward", &ScanProblem::backward),
    flag_field("time_last", &ScanProblem::time_last),
    flag_field("split", &ScanProblem::split),
    multiple_field("states", &ScanProblem::states, kernels::selective_scan::kRoundStates,
                   kernels::selective_scan::kMostStates),
    count_field("elements", &ScanProblem::elements)};

/// What a Plan takes: the kernel's arguments, and the gradients that are sums of its partial ones.
struct Operands {
  Arguments arguments;
  channelwise::Operand grad_a;
  channelwise::Operand grad_b;
  channelwise::Operand grad_c;
  channelwise::Operand grad_d;
  channelwise::Operand grad_delta_bias;
};

extern const OperationOf<ScanProblem, kScanFields> kSelectiveScan;

/// Whether the blocks are too few to fill a GPU. It depends on the shapes alone, as the bits do.
bool splits_time(const Arguments& arguments);

std::vector<Config> candidates(const ScanProblem& bucket, const Target& target);
std::unique_ptr<const Plan> plan(const ScanProblem& bucket, const Config& config,
                                 const Target& target);
std::shared_ptr<const void> set_up_trial(const ScanProblem& problem, Trial& trial);

}  // namespace structjit::ops::selective_scan
