#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "runtime/ops/fft/axis_pass.hpp"
#include "runtime/ops/fft/schema.hpp"

// A transform along several axes is one Pass after another. A batch may go through all of them in
// pieces, so that each Pass finds the last one's result in the cache.
namespace structjit::ops::fft {

inline constexpr std::int64_t kLongestFusedSide = 2048;

/// Its Plans get a SeveralAxesCall. Whatever the pieces, their children are the TransformProblems
/// of the whole batch. So the pieces change neither a result nor what a bundle needs.
struct SeveralAxesProblem {
  DType dtype;                  ///< f32 or f64. Complex operands have parts of this type.
  kernels::TransformKind kind;  ///< Beside an rfft or an irfft, the other axes are complex.
  std::int64_t items;
  std::int64_t planes;    ///< The product of the lengths of any axes before the last two.
  std::int64_t rows;      ///< The length of the last axis but one.
  std::int64_t columns;   ///< That of the last.
  std::int64_t channels;  ///< The product of an item's extents that are not transformed.

  /// Unless 1, the rows and the columns of dense images, which a GPU may compile in.
  std::int64_t height = 1;
  std::int64_t width = 1;
};

struct SeveralAxesCall {
  /// If there is a batch, its items lie along the first axis.
  TensorView<void> input;
  TensorView<void> output;
  std::array<Pass, Dims::kMaxRank> passes{};  ///< In the order that they run.
  std::size_t count = 0;
  bool adjoint = false;
  std::int64_t batch_items = 1;  ///< A Trial's tensors may have fewer.
};

inline constexpr std::tuple kSeveralAxesFields{
    choice_field("dtype", &SeveralAxesProblem::dtype, kPreciseTypes),
    choice_field("kind", &SeveralAxesProblem::kind, kKindNames),
    count_field("items", &SeveralAxesProblem::items),
    count_field("planes", &SeveralAxesProblem::planes),
    count_field("rows", &SeveralAxesProblem::rows),
    count_field("columns", &SeveralAxesProblem::columns),
    count_field("channels", &SeveralAxesProblem::channels),
    size_field("height", &SeveralAxesProblem::height, kLongestFusedSide),
    size_field("width", &SeveralAxesProblem::width, kLongestFusedSide)};

extern const OperationOf<SeveralAxesProblem, kSeveralAxesFields> kSeveralAxes;

std::shared_ptr<const void> set_up_trial(const SeveralAxesProblem& problem, Trial& trial);

/// Runs `passes`, or their adjoints, in the order given.
void transform_axes(const Stream& stream, std::span<const Pass> passes, bool adjoint,
                    const Argument& input, const Argument& output);

}  // namespace structjit::ops::fft
