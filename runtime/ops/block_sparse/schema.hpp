#pragma once

#include <cstdint>

#include <structjit/spmm.hpp>

#include "block_sparse/arguments.hpp"
#include "core/dtype.hpp"
#include "runtime/engine/kernel_source.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/ops/common/epilogue.hpp"

namespace structjit::ops::block_sparse {

/// The types of a sparse matrix, in the order of their names in a Problem.
enum class Precision { f32, f16, bf16 };

constexpr DType dtype_for(Precision precision) {
  if (precision == Precision::f32) return DType::f32;
  return precision == Precision::f16 ? DType::f16 : DType::bf16;
}

/// Unless `unaligned`, the values start on 16 bytes, and so does every line of the dense operands.
/// A line is a row, or a column if `column_major`. It is contiguous, and a whole number of 16 bytes
/// long. If `unaligned`, any strides may come, and `column_major` describes the first dense input.
/// The counts describe op(A), and only guide tuning.
struct SpmmProblem {
  Precision precision;
  std::int64_t tile;
  bool transposed;
  bool scattered;  ///< It takes the row route, as a tile size of 1 always does.
  bool vector;     ///< There is one dense column. Unless `unaligned`, b and c are contiguous.
  bool column_major;
  bool unaligned;
  kernels::BiasAxis bias;
  kernels::Nonlinearity activation;
  std::int64_t rows;
  std::int64_t inner;
  std::int64_t dense_columns;
  std::int64_t tiles;
  std::int64_t longest_row;  ///< In tiles.
  std::int64_t fill;         ///< The mean number of non-zeros in a tile.
  const UserCode* epilogue = nullptr;

  [[nodiscard]] DType dtype() const { return dtype_for(precision); }
  [[nodiscard]] bool takes_rows() const { return scattered || tile == 1; }
};

/// The fields mean what they do above.
struct SampledProblem {
  Precision precision;
  std::int64_t tile;
  bool column_major;
  bool unaligned;
  std::int64_t rows;
  std::int64_t inner;
  std::int64_t dense_columns;
  std::int64_t tiles;

  [[nodiscard]] DType dtype() const { return dtype_for(precision); }
};

/// What a Plan of spmm gets.
struct SpmmOperands {
  kernels::SpmmArguments arguments;  ///< With whole rows, and no partial results.
  kernels::Runs split_runs;
  detail::PatternSummary::Side side;
  std::int64_t piece_length;
  std::int64_t tiles;
  std::int64_t nonzeros;
  StreamK stream_k;
  kernels::PatternCheck check{};
  const kernels::EpilogueArguments* epilogue = nullptr;
};

struct SampledOperands {
  kernels::SampledArguments arguments;
  kernels::PatternCheck check{};
};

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
    count_field("fill", &SpmmProblem::fill),
    code_field("epilogue", &SpmmProblem::epilogue)};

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

/// `Data`, `kTile`, `kBias`, `kActivation` and any epilogue, which every kernel of spmm takes.
KernelSource spmm_source(const SpmmProblem& bucket);

/// The last step of every Plan for a GPU. It launches nothing unless the call gave coordinates.
KernelInstance pattern_check_kernel();
void check_pattern(Launcher& launcher, std::size_t kernel, const kernels::PatternCheck& check);

}  // namespace structjit::ops::block_sparse
