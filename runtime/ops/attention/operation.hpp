#pragma once

#include "runtime/engine/operation_of.hpp"
#include "runtime/ops/attention/problem.hpp"

namespace structjit::sparse_attention {

inline constexpr std::tuple kAttentionFields{
    choice_field("dtype", &AttentionProblem::precision, kPrecisionNames),
    multiple_field("head_dim", &AttentionProblem::head_dim, kHeadDimStep, kLargestHeadDim),
    flag_field("backward", &AttentionProblem::backward),
    flag_field("repeatable", &AttentionProblem::repeatable),
    choice_field("band", &AttentionProblem::band, kBandNames),
    choice_field("mask", &AttentionProblem::mask, kMaskNames),
    choice_field("lengths", &AttentionProblem::lengths, kLengthsNames),
    flag_field("softcap", &AttentionProblem::softcap),
    flag_field("alibi", &AttentionProblem::alibi),
    flag_field("unaligned", &AttentionProblem::unaligned),
    count_field("batch", &AttentionProblem::batch),
    count_field("key_heads", &AttentionProblem::key_heads),
    count_field("group", &AttentionProblem::group),
    count_field("queries", &AttentionProblem::queries),
    count_field("keys", &AttentionProblem::keys),
    count_field("visible", &AttentionProblem::visible)};

extern const OperationOf<AttentionProblem, kAttentionFields> kAttention;

/// On the CPU, a split of the keys has sums of its own to clear and to join.
inline constexpr int kLeastTilesInSplit = 4;

// Each of these has a file of its own.
std::vector<Config> cuda_candidates(const AttentionProblem& bucket, const Target& target);
std::vector<Config> cpu_candidates(const AttentionProblem& bucket, const Target& target);
std::unique_ptr<const Plan> cuda_plan(const AttentionProblem& bucket, const Config& config,
                                      const Target& target);
std::unique_ptr<const Plan> cpu_plan(const AttentionProblem& bucket, const Config& config,
                                     const Target& target);
std::shared_ptr<const void> set_up_trial(const AttentionProblem& problem, Trial& trial);

}  // namespace structjit::sparse_attention
