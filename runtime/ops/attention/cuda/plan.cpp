#include "runtime/ops/attention/cuda/plan.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "runtime/ops/attention/schema.hpp"

namespace structjit::ops::attention {
namespace {

using kernels::AttentionArguments;
using kernels::HeadTensor;
using kernels::TokenAxis;

constexpr std::int64_t kMostSplits = 128;
constexpr std::int64_t kLeastKeysForSplit = 128;

struct StagedTensor {
  HeadTensor AttentionArguments::* member;
  bool of_keys;
  bool is_output;

  [[nodiscard]] int heads(const AttentionArguments& call) const {
    return of_keys ? call.heads / call.group : call.heads;
  }
  [[nodiscard]] TokenAxis axis(const AttentionArguments& call) const {
    return of_keys ? call.keys : call.queries;
  }

  [[nodiscard]] kernels::RowCopy copy(const AttentionArguments& given,
                                      const AttentionArguments& staged) const {
    TokenAxis tokens = axis(given);
    if (is_output) tokens.lengths = {};  // Unused keys have a gradient too.
    return {(is_output ? staged : given).*member,
            (is_output ? given : staged).*member,
            tokens,
            order_rows(given.batch, heads(given), tokens, kernels::kCopyRows),
            0,
            0};
  }
};

void launch_rows(std::size_t kernel, int rows, AttentionArguments arguments, Launcher& launcher) {
  arguments.order = order_rows(arguments.batch, arguments.heads, arguments.queries, rows);
  launcher.launch(kernel, {arguments.order.blocks()}, &arguments);
}

void launch_tiles(std::size_t kernel, const AttentionArguments& arguments, Launcher& launcher) {
  with_functions(arguments,
                 [&](const auto& all) { launcher.launch(kernel, {all.order.blocks()}, &all); });
}

/// Gathers copies into one launch.
class Copies {
 public:
  void add(const kernels::RowCopy& copy) {
    arguments_.copies[count_++] = copy;
    blocks_ += copy.order.blocks();
    std::fill(arguments_.first_blocks + count_, std::end(arguments_.first_blocks),
              static_cast<kernels::u32>(blocks_));
  }

  void launch(Launcher& launcher, std::size_t kernel) const {
    if (count_ > 0) launcher.launch(kernel, {blocks_}, &arguments_);
  }

 private:
  kernels::CopyRowsArguments arguments_{};
  int count_ = 0;
  std::int64_t blocks_ = 0;
};

WarpShape shape_in(const Config& config, std::string_view prefix) {
  const auto number = [&](std::string_view name) { return config[concat(prefix, name)]; };
  return {number("warps"), number("strips"), number("step"), number("stages"), number("slices")};
}

class WarpPlan final : public CudaPlan {
 public:
  WarpPlan(const AttentionProblem& bucket, const Config& config, const Target& target)
      : CudaPlan(bucket, target, bucket.backward ? 0 : config["split"]),
        tensor_cores_(config.kernel == "mma"),
        query_shape_(shape_in(config, bucket.backward ? "query_" : "")),
        key_shape_(bucket.backward ? shape_in(config, "key_") : WarpShape{}) {
    if (!bucket.backward) {
      of_queries_ = add_kernel(source(), query_shape_, "attention/cuda/forward.hpp",
                               "AttentionForward", "attention");
      return;
    }
    const auto add_backward = [&](bool kv_resident, bool resident, bool values,
                                  std::string_view name) {
      return add_kernel(source()
                            .flag("kKvResident", kv_resident)
                            .flag("kGradResident", resident)
                            .flag("kGradValues", values),
                        kv_resident ? key_shape_ : query_shape_, "attention/cuda/backward.hpp",
                        "AttentionBackward", name);
    };
    const bool together = key_shape_.slice_depth(bucket) <= kWidestForBothGradients;
    of_queries_ = add_backward(false, true, false, "attention_backward_queries");
    of_keys_ = add_backward(true, true, together, "attention_backward_keys");
    of_values_ = together ? of_keys_ : add_backward(true, false, true, "attention_backward_values");
  }

 private:
  std::size_t add_kernel(KernelSource source, WarpShape shape, std::string_view header,
                         std::string_view body, std::string_view name) {
    KernelInstance kernel = source.flag("kTensorCores", tensor_cores_)
                                .number("kWarps", shape.warps)
                                .number("kFragments", shape.strips)
                                .number("kStep", shape.step)
                                .number("kStages", shape.stages)
                                .number("kSlices", shape.slices)
                                .instantiate(header, body, name, 32 * shape.warps * shape.slices);
    kernel.dynamic_shared_bytes = shape.shared_bytes(bucket());
    return add(std::move(kernel));
  }

  [[nodiscard]] TileLimits limits_of(WarpShape shape) const {
    return {shape.rows(), shape.rows(), cache_bytes()};
  }

  void forward(AttentionArguments& arguments, Launcher& launcher) const override {
    arguments.order = order_queries(bucket(), arguments, limits_of(query_shape_));
    split_keys(arguments, launcher);
    launch_tiles(of_queries_, arguments, launcher);
  }

  void backward(AttentionArguments& arguments, Launcher& launcher) const override {
    const auto launch = [&](std::size_t kernel) { launch_tiles(kernel, arguments, launcher); };
    arguments.order = order_queries(bucket(), arguments, limits_of(query_shape_));
    if (arguments.grad_q.data != nullptr) {
      launch(of_queries_);
    } else {
      preprocess(arguments, launcher);
    }
    arguments.order = order_keys(bucket(), arguments, limits_of(key_shape_));
    if (of_values_ == of_keys_) {
      if (needs_key_kernel(arguments) || arguments.grad_v.data != nullptr) launch(of_keys_);
    } else {
      if (needs_key_kernel(arguments)) launch(of_keys_);
      if (arguments.grad_v.data != nullptr) launch(of_values_);
    }
  }

  bool tensor_cores_;
  WarpShape query_shape_;
  WarpShape key_shape_;
  std::size_t of_queries_ = 0;
  std::size_t of_keys_ = 0;
  std::size_t of_values_ = 0;
};

}  // namespace

kernels::TileOrder order_rows(std::int64_t batch, int heads, const TokenAxis& axis, int rows) {
  return {.tokens = rows,
          .heads = 1,
          .tiles = static_cast<int>(ceil_div(axis.longest, rows)),
          .splits = 1,
          .sequence_stacks = heads,
          .stacks = batch * heads,
          .section_stacks = 1};
}

CudaPlan::CudaPlan(const AttentionProblem& bucket, const Target& target, int split)
    : AttentionPlan(bucket, target), multiprocessors_(target.multiprocessors), split_(split) {
  const auto add_row_kernel = [&](const KernelSource& source, std::string_view header,
                                  std::string_view body, std::string_view name) {
    return add(source.instantiate(header, body, name, kernels::kRowKernelThreads));
  };
  if (bucket.unaligned) {
    // Only bits are moved, so the two 16-bit types share a kernel.
    AttentionProblem moved = bucket;
    if (is_16_bit(bucket.dtype())) moved.precision = Precision::f16;
    copy_ = add_row_kernel(row_source_for(moved), "attention/cuda/copy_rows.hpp", "CopyRows",
                           "attention_copy");
  }
  if (bucket.backward) {
    preprocess_ = add_row_kernel(row_source_for(bucket), "attention/cuda/preprocess.hpp",
                                 "BackwardPreprocess", "attention_terms");
  } else if (split > 0) {
    merge_ = add_row_kernel(row_source_for(bucket), "attention/cuda/merge.hpp", "AttentionMerge",
                            "attention_merge");
  }
}

void CudaPlan::issue_kernels(const AttentionArguments& given, Launcher& launcher) const {
  AttentionArguments arguments = given;
  if (!bucket().unaligned) {
    issue_aligned(arguments, launcher);
    return;
  }

  using A = AttentionArguments;
  const auto tensors = std::to_array<StagedTensor>({{&A::q, false, false},
                                                    {&A::k, true, false},
                                                    {&A::v, true, false},
                                                    {&A::out, false, !bucket().backward},
                                                    {&A::grad_out, false, false},
                                                    {&A::grad_q, false, true},
                                                    {&A::grad_k, true, true},
                                                    {&A::grad_v, true, true}});
  const auto is_staged = [&](const StagedTensor& tensor) {
    return !has_packed_rows(given.*tensor.member, bucket().dtype(), given.key_width);
  };
  Copies before;
  Copies after;
  for (const StagedTensor& tensor : tensors) {
    if (!is_staged(tensor)) continue;
    arguments.*tensor.member =
        scratch_rows(launcher, given.batch, tensor.heads(given), tensor.axis(given),
                     bucket().head_dim, size_of(bucket().dtype()));
    // While the scratch is only being counted it is null, which would mean an absent tensor.
    if (void*& data = (arguments.*tensor.member).data; data == nullptr)
      data = (given.*tensor.member).data;
    (tensor.is_output ? after : before).add(tensor.copy(given, arguments));
  }
  before.launch(launcher, copy_);
  issue_aligned(arguments, launcher);
  after.launch(launcher, copy_);
}

void CudaPlan::issue_aligned(AttentionArguments& arguments, Launcher& launcher) const {
  if (bucket().backward) {
    allocate_lse_delta(arguments, launcher);
    backward(arguments, launcher);
  } else {
    forward(arguments, launcher);
    if (arguments.splits > 1) launch_rows(merge_, kernels::kMergeRows, arguments, launcher);
  }
}

void CudaPlan::preprocess(const AttentionArguments& arguments, Launcher& launcher) const {
  launch_rows(preprocess_, kernels::kPreprocessRows, arguments, launcher);
}

void CudaPlan::split_keys(AttentionArguments& arguments, Launcher& launcher) const {
  const std::int64_t seen = std::min(arguments.keys.longest, arguments.left + arguments.right + 1);
  const std::int64_t splits =
      std::min({multiprocessors_ * split_ / std::max<std::int64_t>(arguments.order.blocks(), 1),
                seen / kLeastKeysForSplit, kMostSplits});
  if (splits <= 1) return;
  const auto floats = [&](std::int64_t count) {
    return scratch_rows(launcher, arguments.batch, arguments.heads, arguments.queries, count,
                        sizeof(float));
  };
  arguments.splits = arguments.order.splits = static_cast<int>(splits);
  arguments.split_out = floats(splits * bucket().head_dim);
  arguments.split_lse = floats(bucket().score_mod != nullptr ? 2 * splits : splits);
  arguments.split_lse.stride = splits;
}

std::unique_ptr<const Plan> cuda_plan(const AttentionProblem& bucket, const Config& config,
                                      const Target& target) {
  if (config.kernel.starts_with("wgmma")) return warpgroup_plan(bucket, config, target);
  return std::make_unique<WarpPlan>(bucket, config, target);
}

}  // namespace structjit::ops::attention
