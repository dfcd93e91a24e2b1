// merge_attention: the results for disjoint sets of keys become the result for all of them.

#include <algorithm>
#include <cmath>

#include "runtime/engine/call.hpp"
#include "runtime/engine/trial.hpp"
#include "runtime/ops/attention/rowwise.hpp"
#include "runtime/ops/common/trial_data.hpp"

namespace structjit::ops::attention {
namespace {

using namespace parameters;
using kernels::MergePartsArguments;
using kernels::Parts;

class MergePlan final : public Plan {
 public:
  MergePlan(const MergeProblem& bucket, const Target& target) {
    add(rowwise_kernel(KernelSource().flag("kBackward", bucket.backward), bucket.type,
                       bucket.unaligned, target, "attention/rowwise/merge.hpp", "MergeParts",
                       bucket.backward ? "merge_attention_backward" : "merge_attention"));
  }

  void issue(const void* operands, Launcher& launcher) const override {
    launcher.launch(0, grid_of_rows(static_cast<const MergePartsArguments*>(operands)->rows),
                    operands);
  }
};

std::vector<Config> candidates(const MergeProblem& /*bucket*/, const Target& /*target*/) {
  return {{"rows"}};
}

std::unique_ptr<const Plan> plan(const MergeProblem& bucket, const Config& /*config*/,
                                 const Target& target) {
  return std::make_unique<MergePlan>(bucket, target);
}

double bytes_moved(const MergeProblem& problem) {
  return (problem.backward ? 2 : 1) * static_cast<double>(problem.elements) *
         size_of(dtype_of_rows(problem.type));
}

/// Two parts, whose weights are the logistic of the difference of their log-sum-exps.
std::shared_ptr<const void> set_up_trial(const MergeProblem& problem, Trial& trial) {
  const DType dtype = dtype_of_rows(problem.type);
  const std::int64_t width = problem.unaligned ? 127 : 128;
  const std::int64_t rows = ceil_div(
      std::clamp<std::int64_t>(problem.elements, 1, max_trial_elements(trial.device())), 2 * width);
  const std::int64_t size = rows * width;
  const Trial::Input outs = trial.input(dtype, 2 * size, draw_data);
  const Trial::Input lses = trial.input(DType::f32, 2 * rows, draw_data);
  const auto parts = [&](const void* data, std::int64_t row_stride) {
    return Parts{{const_cast<void*>(data), {0, 0, row_stride, 1}}, rows * row_stride};
  };
  const auto first_weight = [&](std::int64_t row) {
    return 1 / (1 + std::exp(lses[rows + row].real() - lses[row].real()));
  };
  auto call = std::make_shared<MergePartsArguments>(MergePartsArguments{
      2, rows, 1, rows, width, parts(outs.data, width), parts(lses.data, 1), {}, {}, {}, {}});
  if (!problem.backward) {
    Trial::Output& out = trial.output("out", dtype, size);
    for (const std::int64_t at : spread(64, size)) {
      const double weight = first_weight(at / width);
      out.expected.emplace_back(at, weight * outs[at] + (1 - weight) * outs[size + at]);
    }
    call->out = parts(out.data, width);
    return call;
  }

  const Trial::Input grad_out = trial.input(dtype, size, draw_data);
  Trial::Output& grad_outs = trial.output("grad_outs", dtype, 2 * size);
  Trial::Output& grad_lses = trial.output("grad_lses", DType::f32, 2 * rows);
  for (const std::int64_t row : spread(16, rows)) {
    const double weight = first_weight(row);
    Exact dot = 0;
    for (std::int64_t at = row * width; at < (row + 1) * width; ++at) {
      grad_outs.expected.emplace_back(at, weight * grad_out[at]);
      dot += grad_out[at] * (outs[at] - outs[size + at]);
    }
    grad_lses.expected.emplace_back(row, weight * (1 - weight) * dot);
  }
  call->out = parts(grad_out.data, width);
  call->grad_outs = parts(grad_outs.data, width);
  call->grad_lses = parts(grad_lses.data, 1);
  return call;
}

constexpr std::array kParameters{
    input("outs").gradient(), input("lses").of(Holds::float32).gradient(), output("out").gradient(),
    output("lse").of(Holds::float32).optional().gradient()};

Dims without_parts(const Dims& shape) { return Dims(std::span(shape.begin() + 1, shape.end())); }

/// `axes` are the tensor's own for the batch, the heads, the queries and d, counted from the end.
/// It lacks those that are 0.
Parts parts_of(const Argument& tensor, std::array<int, kernels::kAxes> axes, bool has_parts) {
  if (!tensor.has_elements()) return {};
  const int rank = tensor.rank();
  Parts parts{{const_cast<void*>(tensor.data), {}},
              has_parts ? broadcast_stride(tensor, 0, rank) : 0};
  std::ranges::transform(axes, parts.strides, [&](int axis) {
    return axis == 0 ? 0 : broadcast_stride(tensor, rank + axis, rank);
  });
  return parts;
}

void run(const Call& call) {
  const Args<kParameters> args(call);
  const Argument& outs = args["outs"];
  const Dims& shape = *outs.shape;
  if (outs.rank() != 4 && outs.rank() != 5) {
    fail(ErrorCode::invalid_argument, "outs has shape ", shape,
         ", but needs [parts, batch, heads, queries, d], or [parts, tokens, heads, d] if packed");
  }
  const bool packed = outs.rank() == 4;
  const Dims numbers =
      packed ? Dims{shape[0], shape[2], shape[1]} : Dims{shape[0], shape[1], shape[2], shape[3]};
  check_shape(args["lses"], numbers,
              packed ? "the parts, heads and tokens of outs" : "the shape of outs without d");
  const Argument& out = args.of_pass("out");
  const Argument& lse = args.of_pass("lse");
  check_shape(out, without_parts(shape), "that of one part of outs");
  check_shape(lse, without_parts(numbers), "that of one part of lses");
  if (!call.writes()) return;

  const auto row_axes = packed ? std::array{0, -2, -3, -1} : std::array{-4, -3, -2, -1};
  const auto number_axes = packed ? std::array{0, -2, -1, 0} : std::array{-3, -2, -1, 0};
  const MergePartsArguments arguments{shape[0],
                                      element_count(without_parts(numbers)),
                                      outs.extent(row_axes[1]),
                                      outs.extent(row_axes[2]),
                                      outs.extent(-1),
                                      parts_of(outs, row_axes, true),
                                      parts_of(args["lses"], number_axes, true),
                                      parts_of(out, row_axes, false),
                                      parts_of(lse, number_axes, false),
                                      parts_of(args["grad_outs"], row_axes, true),
                                      parts_of(args["grad_lses"], number_axes, true)};
  const bool aligned =
      moves_in_packs(outs) && moves_in_packs(out) && moves_in_packs(args["grad_outs"]);
  const MergeProblem problem{row_type_of(outs.dtype), args.is_backward(), !aligned,
                             element_count(shape)};
  execute(call.stream(), kMergeAttention.erase(problem), &arguments);
}

}  // namespace

constexpr Schema kMergeAttentionSchema{"merge_attention", kSingleOrHalf, kParameters, run};

constexpr OperationOf<MergeProblem, kMergeFields> kMergeAttention{{
    .name = "merge_attention",
    .cuda = {candidates, plan},
    .cpu = {candidates, plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
}};

}  // namespace structjit::ops::attention
