#pragma once

#include "linear_attention/arguments.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/ops/common/channelwise.hpp"

// linear_attention and ssd are one Operation, and their step calls another.
namespace structjit::ops::linear_attention {

using channelwise::Operand;
using kernels::linear_attention::Arguments;
using kernels::linear_attention::StepArguments;

/// A log decay that is absent, or constant, counts as one for each head.
enum class Decay { head, channel };
inline constexpr std::array<std::string_view, 2> kDecayNames{"head", "channel"};

struct ChunkProblem {
  channelwise::DataType type;
  bool backward;
  Decay decay;
  bool delta;
  bool gated;  ///< A GPU's call may have a z.
  bool split;  ///< Time is cut into segments that run side by side: see splits_time.
  std::int64_t key_dim;
  std::int64_t value_dim;
  std::int64_t heads;   ///< Of the values, in all the sequences.
  std::int64_t length;  ///< The sequences' mean: see typical_length.

  [[nodiscard]] DType dtype() const { return channelwise::dtype_of_data(type); }
};

inline constexpr std::tuple kChunkFields{
    choice_field("dtype", &ChunkProblem::type, channelwise::kDataTypeNames),
    flag_field("backward", &ChunkProblem::backward),
    choice_field("decay", &ChunkProblem::decay, kDecayNames),
    flag_field("delta", &ChunkProblem::delta),
    flag_field("gated", &ChunkProblem::gated),
    flag_field("split", &ChunkProblem::split),
    multiple_field("key_dim", &ChunkProblem::key_dim, kernels::linear_attention::kWidthStep,
                   kernels::linear_attention::kMostWidth),
    count_field("value_dim", &ChunkProblem::value_dim),
    count_field("heads", &ChunkProblem::heads),
    count_field("length", &ChunkProblem::length)};

/// What a Plan takes: the kernels' arguments, and the gradients that are sums over the tokens.
struct Operands {
  Arguments arguments;
  Operand grad_constant_decay;  ///< [heads].
  Operand grad_rates;
  Operand grad_step_bias;
  Operand grad_skip;  ///< Strided like Arguments::skip.
};

/// Its Plans take StepArguments.
struct StepProblem {
  channelwise::DataType type;
  bool wide_state;  ///< The pool holds floats.
  bool keys_last;   ///< K is innermost in the pool, rather than V.
  bool unaligned;   ///< The pool does not lie in whole packs of 16 bytes along that axis.
  std::int64_t key_dim;
  std::int64_t value_dim;
  std::int64_t heads;  ///< Of the values, in all the rows.

  [[nodiscard]] DType dtype() const { return channelwise::dtype_of_data(type); }
  [[nodiscard]] DType state_dtype() const { return wide_state ? DType::f32 : dtype(); }
};

inline constexpr std::tuple kStepFields{
    choice_field("dtype", &StepProblem::type, channelwise::kDataTypeNames),
    flag_field("wide_state", &StepProblem::wide_state),
    flag_field("keys_last", &StepProblem::keys_last),
    flag_field("unaligned", &StepProblem::unaligned),
    multiple_field("key_dim", &StepProblem::key_dim, kernels::linear_attention::kWidthStep,
                   kernels::linear_attention::kMostWidth),
    count_field("value_dim", &StepProblem::value_dim),
    count_field("heads", &StepProblem::heads)};

extern const OperationOf<ChunkProblem, kChunkFields> kLinearAttention;
extern const OperationOf<StepProblem, kStepFields> kStep;

std::shared_ptr<const void> set_up_trial(const ChunkProblem& problem, Trial& trial);
std::shared_ptr<const void> set_up_trial(const StepProblem& problem, Trial& trial);

namespace step {

std::vector<Config> candidates(const StepProblem& bucket, const Target& target);
std::unique_ptr<const Plan> plan(const StepProblem& bucket, const Config& config,
                                 const Target& target);

}  // namespace step

namespace cpu {

std::vector<Config> candidates(const ChunkProblem& bucket, const Target& target);
std::unique_ptr<const Plan> plan(const ChunkProblem& bucket, const Config& config,
                                 const Target& target);

}  // namespace cpu

namespace cuda {

inline constexpr int kShortestChunk = 16;

/// Whether the heads are too few to fill a GPU. It depends on the shapes alone, as the bits do.
bool splits_time(const Arguments& arguments);

std::vector<Config> candidates(const ChunkProblem& bucket, const Target& target);
std::unique_ptr<const Plan> plan(const ChunkProblem& bucket, const Config& config,
                                 const Target& target);

}  // namespace cuda

}  // namespace structjit::ops::linear_attention
