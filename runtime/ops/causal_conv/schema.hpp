#pragma once

#include "causal_conv/arguments.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/ops/common/channelwise.hpp"

namespace structjit::ops::causal_conv {

using kernels::causal_conv::Arguments;

enum class Pass { forward, backward, step };
inline constexpr std::array<std::string_view, 3> kPassNames{"forward", "backward", "step"};

/// The channels that a GPU thread moves at once, where the data is aligned.
inline constexpr int kPack = 4;

struct ConvProblem {
  channelwise::DataType type;
  Pass pass;
  std::int64_t taps;
  bool silu;
  bool time_last;  ///< On a GPU, only if the sequences are long enough: see repays_tiles.
  /// The channels are not contiguous, or not whole packs at vector-aligned addresses.
  bool unaligned;
  std::int64_t tokens;
  std::int64_t channels;

  [[nodiscard]] DType dtype() const { return channelwise::dtype_of_data(type); }
};

inline constexpr std::tuple kConvFields{
    choice_field("dtype", &ConvProblem::type, channelwise::kDataTypeNames),
    choice_field("pass", &ConvProblem::pass, kPassNames),
    multiple_field("taps", &ConvProblem::taps, 1, kernels::causal_conv::kMostTaps),
    flag_field("silu", &ConvProblem::silu),
    flag_field("time_last", &ConvProblem::time_last),
    flag_field("unaligned", &ConvProblem::unaligned),
    count_field("tokens", &ConvProblem::tokens),
    count_field("channels", &ConvProblem::channels)};

/// What a Plan takes.
struct Operands {
  Arguments arguments;
  channelwise::Operand grad_weight;
  channelwise::Operand grad_bias;
};

extern const OperationOf<ConvProblem, kConvFields> kCausalConv;

/// Whether a GPU should pass data that has time innermost through shared memory.
bool repays_tiles(const Arguments& arguments, DType dtype, bool backward);

std::vector<Config> candidates(const ConvProblem& bucket, const Target& target);
std::unique_ptr<const Plan> plan(const ConvProblem& bucket, const Config& config,
                                 const Target& target);
std::shared_ptr<const void> set_up_trial(const ConvProblem& problem, Trial& trial);

}  // namespace structjit::ops::causal_conv
