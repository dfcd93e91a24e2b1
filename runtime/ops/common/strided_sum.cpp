#include "runtime/ops/common/strided_sum.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/dtype.hpp"
#include "runtime/engine/kernel_source.hpp"

namespace structjit {
namespace {

using kernels::SumArguments;
using kernels::SumAxes;
using kernels::SumAxis;

/// No thread adds more terms in a row than this, which bounds both the time and the rounding error.
constexpr std::int64_t kTermsPerThread = 128;
constexpr std::int64_t kTermsPerCpuTask = 1 << 15;

void append_axis(SumAxes& axes, const SumAxis& axis) {
  axes.size *= axis.extent;
  if (axes.count > 0) {
    SumAxis& inner = axes.at[axes.count - 1];
    if (axis.term_stride == inner.extent * inner.term_stride &&
        axis.sum_stride == inner.extent * inner.sum_stride) {
      inner.extent *= axis.extent;
      return;
    }
  }
  axes.at[axes.count++] = axis;
}

/// Gives `axes` the strides of a dense array.
void make_dense(SumAxes& axes, kernels::i64 SumAxis::* stride) {
  std::int64_t dense = 1;
  for (SumAxis& axis : std::span(axes.at, static_cast<std::size_t>(axes.count))) {
    axis.*stride = dense;
    dense *= axis.extent;
  }
}

/// On a GPU, neighbouring threads must read neighbouring terms.
void share_among_threads(SumArguments& stage) {
  stage.sharers_adjacent = stage.summed.count > 0 && stage.summed.at[0].term_stride == 1;
  std::int64_t sums_side_by_side =
      stage.sharers_adjacent ? 1 : std::min<std::int64_t>(ceil_power_of_two(stage.kept.size), 32);
  // For a bias's gradient, a second launch costs more than reading half sectors.
  constexpr std::int64_t kFewestSideBySide = 8;
  if (stage.narrow_terms &&
      stage.summed.size <= kernels::kSumThreads / kFewestSideBySide * kTermsPerThread)
    sums_side_by_side = std::min(sums_side_by_side, kFewestSideBySide);
  // Finding its place costs a thread as much as many terms, so a full GPU gains nothing from more.
  constexpr std::int64_t kFillingThreads = 1 << 17;
  const std::int64_t terms =
      stage.sharers_adjacent
          ? 8
          : std::clamp<std::int64_t>(stage.summed.size * stage.kept.size / kFillingThreads, 8, 32);
  stage.sharers = static_cast<int>(std::min(ceil_power_of_two(ceil_div(stage.summed.size, terms)),
                                            kernels::kSumThreads / sums_side_by_side));
}

Grid share_among_tasks(SumArguments& stage) {
  if (stage.kept.count != 1 || stage.kept.at[0].term_stride != 1)
    return {stage.slices * stage.kept.size, kTermsPerCpuTask / kTermsPerThread};
  stage.runs = ceil_div(stage.kept.size, kernels::kSumsInCpuRun);
  const std::int64_t terms_in_block =
      std::clamp<std::int64_t>(stage.kept.size, 1, kernels::kSumsInCpuRun) *
      std::clamp<std::int64_t>(stage.summed.size, 1, kTermsPerThread);
  return {stage.slices * stage.runs, ceil_div(kTermsPerCpuTask, terms_in_block)};
}

}  // namespace

KernelInstance strided_sum_kernel(DType result, const Target& target) {
  const bool gpu = target.kind == DeviceKind::cuda;
  return KernelSource()
      .type("Result", result)
      .instantiate(gpu ? "kit/sum/cuda/sum.hpp" : "kit/sum/cpu/sum.hpp", "Sum", "strided_sum",
                   gpu ? kernels::kSumThreads : 0);
}

void StridedSum::issue(Launcher& launcher, const void* terms, void* sums,
                       std::span<const SumAxis> axes) const {
  SumArguments rest{};
  rest.terms = terms;
  rest.sums = sums;
  rest.wide = wide_sums;
  rest.narrow_terms = narrow_terms;
  rest.kept.size = rest.summed.size = 1;
  for (const SumAxis& axis : axes) {
    if (axis.extent != 1) append_axis(axis.sum_stride == 0 ? rest.summed : rest.kept, axis);
  }

  // Each stage but the last leaves one partial sum for each slice, and those are the next one's
  // terms.
  for (bool last = false; !last;) {
    SumArguments stage = rest;
    stage.sharers = 1;
    if (device == DeviceKind::cuda) share_among_threads(stage);
    stage.slice_terms = stage.sharers * kTermsPerThread;
    stage.slices = std::max<std::int64_t>(ceil_div(stage.summed.size, stage.slice_terms), 1);
    const std::int64_t results = stage.slices * stage.kept.size;
    last = stage.slices == 1;
    if (!last) {
      rest.terms = stage.sums = launcher.scratch(results * size_of(accumulator_of(result)));
      stage.wide = true;
      rest.narrow_terms = false;
      stage.slice_stride = stage.kept.size;
      make_dense(stage.kept, &SumAxis::sum_stride);
      make_dense(rest.kept, &SumAxis::term_stride);
      rest.summed = {1, stage.slices, {{stage.slices, stage.slice_stride, 0}}};
    }
    const Grid grid = device == DeviceKind::cuda
                          ? Grid{ceil_div(results * stage.sharers, kernels::kSumThreads)}
                          : share_among_tasks(stage);
    launcher.launch(kernel, grid, &stage);
  }
}

}  // namespace structjit
