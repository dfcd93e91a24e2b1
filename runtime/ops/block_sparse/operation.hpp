#pragma once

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

class Spmm final : public OperationOf<SpmmProblem, kSpmmFields> {
 public:
  [[nodiscard]] std::string_view name() const override { return "spmm"; }
  [[nodiscard]] std::vector<Config> candidates(const Problem& bucket,
                                               const Target& target) const override;
  [[nodiscard]] std::unique_ptr<const Plan> plan(const Problem& bucket, const Config& config,
                                                 const Target& target) const override;
  [[nodiscard]] Problem fallback(const Problem& bucket) const override;
  [[nodiscard]] double bytes_moved(const Problem& problem) const override;
  [[nodiscard]] std::shared_ptr<const void> set_up(const Problem& problem,
                                                   Trial& trial) const override;
};

class SampledProduct final : public OperationOf<SampledProblem, kSampledFields> {
 public:
  [[nodiscard]] std::string_view name() const override { return "sampled_product"; }
  [[nodiscard]] std::vector<Config> candidates(const Problem& bucket,
                                               const Target& target) const override;
  [[nodiscard]] std::unique_ptr<const Plan> plan(const Problem& bucket, const Config& config,
                                                 const Target& target) const override;
  [[nodiscard]] Problem fallback(const Problem& bucket) const override;
  [[nodiscard]] double bytes_moved(const Problem& problem) const override;
  [[nodiscard]] std::shared_ptr<const void> set_up(const Problem& problem,
                                                   Trial& trial) const override;
};

inline constexpr Spmm kSpmm{};
inline constexpr SampledProduct kSampledProduct{};

}  // namespace structjit::block_sparse
