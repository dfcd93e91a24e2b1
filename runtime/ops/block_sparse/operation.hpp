#pragma once

#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/operation_of.hpp"
#include "runtime/ops/block_sparse/problem.hpp"

namespace structjit::block_sparse {

inline constexpr std::array<std::string_view, 3> kPrecisionNames{"f32", "f16", "bf16"};
inline constexpr std::array<std::string_view, 3> kBiasNames{"none", "rows", "columns"};
inline constexpr std::array<std::string_view, 6> kActivationNames{"none", "relu", "gelu",
                                                                  "silu", "tanh", "sigmoid"};

inline constexpr std::tuple kSpmmFields{
    choice_field("dtype", &SpmmProblem::precision, kPrecisionNames),
    size_field("tile", &SpmmProblem::tile, 128),
    flag_field("transposed", &SpmmProblem::transposed),
    flag_field("scattered", &SpmmProblem::scattered),
    flag_field("vector", &SpmmProblem::vector),
    flag_field("column_major", &SpmmProblem::column_major),
    flag_field("unaligned", &SpmmProblem::unaligned),
    choice_field("bias", &SpmmProblem::bias, kBiasNames),
    choice_field("activation", &SpmmProblem::activation, kActivationNames),
    count_field("rows", &SpmmProblem::rows),
    count_field("inner", &SpmmProblem::inner),
    count_field("dense_columns", &SpmmProblem::dense_columns),
    count_field("tiles", &SpmmProblem::tiles),
    count_field("longest_row", &SpmmProblem::longest_row),
    count_field("fill", &SpmmProblem::fill)};

inline constexpr std::tuple kSampledFields{
    choice_field("dtype", &SampledProblem::precision, kPrecisionNames),
    size_field("tile", &SampledProblem::tile, 128),
    flag_field("column_major", &SampledProblem::column_major),
    flag_field("unaligned", &SampledProblem::unaligned),
    count_field("rows", &SampledProblem::rows),
    count_field("inner", &SampledProblem::inner),
    count_field("dense_columns", &SampledProblem::dense_columns),
    count_field("tiles", &SampledProblem::tiles)};

extern const OperationOf<SpmmProblem, kSpmmFields> kSpmm;
extern const OperationOf<SampledProblem, kSampledFields> kSampledProduct;

std::vector<Config> cuda_candidates(const SpmmProblem& bucket, const Target& target);
std::vector<Config> cpu_candidates(const SpmmProblem& bucket, const Target& target);
std::unique_ptr<const Plan> cuda_plan(const SpmmProblem& bucket, const Config& config,
                                      const Target& target);
std::unique_ptr<const Plan> cpu_plan(const SpmmProblem& bucket, const Config& config,
                                     const Target& target);
std::shared_ptr<const void> set_up_trial(const SpmmProblem& problem, Trial& trial);

std::vector<Config> cuda_candidates(const SampledProblem& bucket, const Target& target);
std::vector<Config> cpu_candidates(const SampledProblem& bucket, const Target& target);
std::unique_ptr<const Plan> cuda_plan(const SampledProblem& bucket, const Config& config,
                                      const Target& target);
std::unique_ptr<const Plan> cpu_plan(const SampledProblem& bucket, const Config& config,
                                     const Target& target);
std::shared_ptr<const void> set_up_trial(const SampledProblem& problem, Trial& trial);

/// `Data`, `kTile`, `kBias` and `kActivation`, which every kernel of spmm takes.
KernelSource spmm_source(const SpmmProblem& bucket);

/// The last step of every Plan for a GPU. It launches nothing unless the call gave coordinates.
Kernel pattern_check_kernel();
void check_pattern(Launcher& launcher, std::size_t kernel, const kernels::PatternCheck& check);

}  // namespace structjit::block_sparse
