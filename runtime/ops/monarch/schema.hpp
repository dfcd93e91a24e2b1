#pragma once

#include <cstdint>
#include <optional>

#include "core/dtype.hpp"
#include "kit/arguments.hpp"
#include "runtime/engine/operation.hpp"
#include "runtime/ops/common/epilogue.hpp"

// Every Plan of this family takes any strides and any alignment. All but "vectors" take any
// number of rows.
namespace structjit::ops::monarch {

/// On any side of a factor.
inline constexpr std::int64_t kMostFeatures = std::int64_t{1} << 30;

/// The most that "few_rows" takes.
inline constexpr std::int64_t kFewRows = 32;
/// The longest side of the blocks, on average, of a Plan that keeps whole rows on chip.
inline constexpr std::int64_t kLargestSmallBlock = 128;

/// The data as the first factor's blocks see them: `size` adjacent features each.
inline kernels::Matrices in_runs(const kernels::Matrix& data, std::int64_t blocks,
                                 std::int64_t size) {
  return {{data.data, data.rows, size, data.row_stride, data.column_stride},
          blocks,
          size * data.column_stride};
}

/// As the second factor's see them: each has one feature of every `blocks`.
inline kernels::Matrices in_turns(const kernels::Matrix& data, std::int64_t blocks,
                                  std::int64_t size) {
  return {{data.data, data.rows, size, data.row_stride, blocks * data.column_stride},
          blocks,
          data.column_stride};
}

struct BlockProblem {
  DType dtype;
  bool backward;
  std::int64_t blocks;
  std::int64_t outputs;  ///< Of one block, like `inputs`.
  std::int64_t inputs;
  bool monarch;  ///< Otherwise there is no second factor.
  std::int64_t second_blocks;
  std::int64_t second_outputs;
  std::int64_t rows;
  const UserCode* epilogue = nullptr;

  [[nodiscard]] std::int64_t in_features() const { return blocks * inputs; }
  [[nodiscard]] std::int64_t middle_features() const { return blocks * outputs; }
  [[nodiscard]] std::int64_t second_inputs() const { return middle_features() / second_blocks; }
  [[nodiscard]] std::int64_t out_features() const {
    return monarch ? second_blocks * second_outputs : middle_features();
  }
  [[nodiscard]] double weights() const {
    return static_cast<double>(middle_features()) *
           static_cast<double>(inputs + (monarch ? second_outputs : 0));
  }
  /// Whether every Plan is a few batched products, with the first factor's result between them.
  [[nodiscard]] bool has_middle_in_memory() const {
    return monarch && rows > kFewRows &&
           weights() > 2.0 * kLargestSmallBlock * static_cast<double>(middle_features());
  }
  /// How many of the second factor's blocks a wgmma kernel can interleave as it stores, or 0.
  [[nodiscard]] int interleavable_blocks() const {
    if (second_blocks == 2 || second_blocks == 4) return static_cast<int>(second_blocks);
    return second_blocks % 8 == 0 ? 8 : 0;
  }

  // Rows of data, as one side of a factor's blocks.
  [[nodiscard]] kernels::Matrices as_first_inputs(const kernels::Matrix& data) const {
    return in_runs(data, blocks, inputs);
  }
  [[nodiscard]] kernels::Matrices as_first_outputs(const kernels::Matrix& data) const {
    return in_runs(data, blocks, outputs);
  }
  [[nodiscard]] kernels::Matrices as_second_inputs(const kernels::Matrix& data) const {
    return in_turns(data, second_blocks, second_inputs());
  }
  [[nodiscard]] kernels::Matrices as_second_outputs(const kernels::Matrix& data) const {
    return in_turns(data, second_blocks, second_outputs);
  }
};

/// A Plan's operands. Data are rows by features.
struct BlockCall {
  kernels::Matrix x;
  kernels::Matrices first;
  kernels::Matrices second;
  kernels::Matrix y;     ///< In the backward pass, its gradient.
  kernels::Matrix bias;  ///< One row, with a row stride of 0. Its data may be null.
  /// The first factor's result, which the forward pass writes and the backward pass reads. It is
  /// given only if the Problem `has_middle_in_memory`.
  std::optional<kernels::Matrix> middle{};
  std::optional<kernels::Matrix> grad_x{};
  std::optional<kernels::Matrices> grad_first{};
  std::optional<kernels::Matrices> grad_second{};
  const kernels::EpilogueArguments* epilogue = nullptr;
};

inline constexpr std::tuple kBlockFields{
    choice_field("dtype", &BlockProblem::dtype, kDTypeNames),
    flag_field("backward", &BlockProblem::backward),
    multiple_field("blocks", &BlockProblem::blocks, 1, kMostFeatures),
    multiple_field("outputs", &BlockProblem::outputs, 1, kMostFeatures),
    multiple_field("inputs", &BlockProblem::inputs, 1, kMostFeatures),
    flag_field("monarch", &BlockProblem::monarch),
    multiple_field("second_blocks", &BlockProblem::second_blocks, 1, kMostFeatures),
    multiple_field("second_outputs", &BlockProblem::second_outputs, 1, kMostFeatures),
    count_field("rows", &BlockProblem::rows),
    code_field("epilogue", &BlockProblem::epilogue)};

extern const OperationOf<BlockProblem, kBlockFields> kBlockdiagMultiply;

/// For the kernel of the last factor. See monarch/cuda/addressing.hpp.
KernelSource with_epilogue(KernelSource source, const BlockProblem& bucket);
/// For the Plans named "strided", whose GEMMs have no place for one.
void apply_any_epilogue(Launcher& launcher, const BlockProblem& bucket, const BlockCall& call);

std::vector<Config> cuda_candidates(const BlockProblem& bucket, const Target& target);
std::shared_ptr<const void> set_up_trial(const BlockProblem& problem, Trial& trial);

/// For the CPU's Config "strided", and for "fma", "mma" and "wgmma".
std::unique_ptr<const Plan> product_plan(const BlockProblem& bucket, const Config& config,
                                         const Target& target);
std::unique_ptr<const Plan> strided_plan(const BlockProblem& bucket, const Config& config,
                                         const Target& target);
/// For "fused" and "sliced".
std::unique_ptr<const Plan> row_tile_plan(const BlockProblem& bucket, const Config& config,
                                          const Target& target);
/// There is none unless all the blocks are square.
std::optional<Config> square_candidate(const BlockProblem& bucket, const Target& target);
std::unique_ptr<const Plan> square_plan(const BlockProblem& bucket, const Config& config,
                                        const Target& target);
std::unique_ptr<const Plan> wide_rows_plan(const BlockProblem& bucket, const Config& config,
                                           const Target& target);
/// The shared memory of that Plan's kernel.
int wide_rows_bytes(const BlockProblem& bucket, int rows);
/// For "few_rows" and "vectors".
std::unique_ptr<const Plan> few_rows_plan(const BlockProblem& bucket, const Config& config,
                                          const Target& target);

}  // namespace structjit::ops::monarch
