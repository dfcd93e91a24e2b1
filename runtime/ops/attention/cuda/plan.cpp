#include "runtime/ops/attention/cuda/plan.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "runtime/ops/attention/cuda/splits.hpp"

namespace structjit::ops::attention {
namespace {

using kernels::AttentionArguments;
using kernels::HeadTensor;
using kernels::TokenAxis;

struct StagedTensor {
  HeadTensor AttentionArguments::* member;
  bool of_keys;
  bool is_output;
  int AttentionArguments::* width;

  [[nodiscard]] int heads(const AttentionArguments& call) const {
    return of_keys ? call.heads / call.group : call.heads;
  }
  [[nodiscard]] TokenAxis axis(const AttentionArguments& call) const {
    return of_keys ? call.keys : call.queries;
  }

  [[nodiscard]] int padded_width(const AttentionArguments& call) const {
    return static_cast<int>(round_up(call.*width, kHeadDimStep));
  }

  [[nodiscard]] kernels::RowCopy copy(const AttentionArguments& given,
                                      const AttentionArguments& staged, int rows) const {
    TokenAxis tokens = axis(given);
    if (is_output) tokens.lengths = {};  // Unused keys have a gradient too.
    std::int64_t batch = given.batch;
    // A packed batch moves as one sequence, or a grid for its longest would be mostly empty. The
    // results of tokens in no sequence are already filled.
    if (tokens.offsets.data != nullptr && tokens.extent <= kernels::kMaxTokens) {
      const kernels::SequenceNumbers ends{tokens.offsets.data, tokens.offsets.stride * batch};
      tokens = {tokens.extent, tokens.extent, is_output ? ends : kernels::SequenceNumbers{}, {}};
      batch = 1;
    }
    const int own = given.*width;
    const int padded = padded_width(given);
    return {(is_output ? staged : given).*member,
            (is_output ? given : staged).*member,
            tokens,
            order_rows(batch, heads(given), tokens, rows),
            is_output ? padded : own,
            is_output ? own : padded};
  }
};

void launch_rows(std::size_t kernel, int rows, AttentionArguments arguments, Launcher& launcher) {
  arguments.order = order_rows(arguments.batch, arguments.heads, arguments.queries, rows);
  launcher.launch(kernel, {arguments.order.blocks()}, &arguments);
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

}  // namespace

kernels::TileOrder order_rows(std::int64_t batch, int heads, const TokenAxis& axis, int rows) {
  return {.tokens = rows,
          .heads = 1,
          .tiles = static_cast<int>(ceil_div(axis.longest, rows)),
          .splits = 1,
          .sequence_stacks = heads,
          .stacks = batch * heads,
          .section_stacks = 1,
          .last_section = batch * heads};
}

CudaPlan::CudaPlan(const AttentionProblem& bucket, const Config& config, const Target& target)
    : AttentionPlan(bucket, target),
      multiprocessors_(target.multiprocessors),
      split_(bucket.backward ? 0 : config["split"]) {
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
  if (bucket.padding) {
    clear_padding_ =
        add_row_kernel(row_source_for(bucket).flag("kBackward", bucket.backward),
                       "attention/cuda/copy_rows.hpp", "ClearPadding", "attention_padding");
  }
  if (bucket.backward) {
    preprocess_ = add_row_kernel(row_source_for(bucket), "attention/cuda/preprocess.hpp",
                                 "BackwardPreprocess", "attention_terms");
    if (bucket.group > 1) {
      sum_replicas_ = add_row_kernel(row_source_for(bucket), "attention/cuda/sum_replicas.hpp",
                                     "SumReplicas", "attention_sum");
    }
    if (!bucket.sinks) return;
    sink_gradient_ = add(row_source_for(bucket).instantiate(
        "attention/cuda/sinks.hpp", "SinkGradient", "attention_sinks", kernels::kSinkThreads));
    return;
  }
  if (split_ > 0) {
    merge_ = add_row_kernel(row_source_for(bucket).flag("kScheduled", is_scheduled(bucket)),
                            "attention/cuda/merge.hpp", "AttentionMerge", "attention_merge");
  }
  if (is_scheduled(bucket)) {
    schedule_ = add(KernelSource()
                        .flag("kInvariant", bucket.batch_invariant)
                        .instantiate("attention/cuda/schedule.hpp", "AttentionSchedule",
                                     "attention_schedule", kernels::ScheduleArguments::kThreads));
  }
  if (is_mixed(bucket)) {
    short_shape_ = WarpShape::in(config, "short_");
    short_ = add(short_shape_.instantiate(bucket, config, cuda_source(), "attention_short"));
    short_split_ = config["short_split"];
  }
}

void CudaPlan::launch_tiles(std::size_t kernel, const AttentionArguments& arguments,
                            Launcher& launcher) {
  with_functions(arguments,
                 [&](const auto& all) { launcher.launch(kernel, {all.order.blocks()}, &all); });
}

void CudaPlan::issue_kernels(const AttentionArguments& given, Launcher& launcher) const {
  AttentionArguments arguments = given;
  if (!bucket().unaligned) {
    issue_aligned(arguments, launcher);
    return;
  }

  using A = AttentionArguments;
  const auto tensors =
      std::to_array<StagedTensor>({{&A::q, false, false, &A::key_width},
                                   {&A::k, true, false, &A::key_width},
                                   {&A::v, true, false, &A::value_width},
                                   {&A::out, false, !bucket().backward, &A::value_width},
                                   {&A::grad_out, false, false, &A::value_width},
                                   {&A::grad_q, false, true, &A::key_width},
                                   {&A::grad_k, true, true, &A::key_width},
                                   {&A::grad_v, true, true, &A::value_width}});
  const auto is_staged = [&](const StagedTensor& tensor) {
    // The call has checked that pages can be read in place.
    return !(tensor.of_keys && bucket().is_paged()) &&
           !has_packed_rows(given.*tensor.member, bucket().dtype(), given.*tensor.width);
  };
  const int rows = kernels::staged_rows(static_cast<int>(bucket().head_dim),
                                        static_cast<int>(bucket().value_dim()));
  Copies before;
  Copies after;
  for (const StagedTensor& tensor : tensors) {
    if (!is_staged(tensor)) continue;
    arguments.*tensor.member =
        scratch_rows(launcher, given.batch, tensor.heads(given), tensor.axis(given),
                     tensor.padded_width(given), size_of(bucket().dtype()));
    (tensor.is_output ? after : before).add(tensor.copy(given, arguments, rows));
  }
  before.launch(launcher, copy_);
  issue_aligned(arguments, launcher);
  after.launch(launcher, copy_);
}

void CudaPlan::issue_aligned(AttentionArguments& arguments, Launcher& launcher) const {
  if (bucket().backward) {
    allocate_lse_delta(arguments, launcher);
    backward(arguments, launcher);
    if (arguments.grad_sinks.data != nullptr)
      launcher.launch(sink_gradient_, {arguments.heads}, &arguments);
  } else if (is_scheduled(bucket())) {
    issue_scheduled(arguments, launcher);
  } else {
    issue_forward(arguments, launcher);
  }
  const HeadTensor& of_queries = bucket().backward ? arguments.grad_q : arguments.out;
  if (arguments.queries.lengths.data != nullptr && of_queries.data != nullptr)
    launch_rows(clear_padding_, kernels::kCopyRows, arguments, launcher);
}

void CudaPlan::issue_forward(AttentionArguments& arguments, Launcher& launcher) const {
  arguments.order = order_queries(bucket(), arguments, forward_limits());
  split_keys(bucket(), multiprocessors_ * split_, arguments, launcher);
  forward(arguments, launcher);
  if (arguments.splits > 1) launch_rows(merge_, kernels::kMergeRows, arguments, launcher);
}

void CudaPlan::issue_scheduled(AttentionArguments& arguments, Launcher& launcher) const {
  const Consumer own{forward_limits(), multiprocessors_ * split_};
  const Consumer of_short{limits_of(short_shape_), multiprocessors_ * short_split_};
  const bool mixed = is_mixed(bucket());
  const Schedule schedule(bucket(), arguments, mixed ? of_short : own,
                          mixed ? std::optional(own) : std::nullopt, launcher);
  launcher.launch(schedule_, {1}, &schedule.arguments());
  if (mixed) {
    forward(schedule.for_long(), launcher);
    launch_tiles(short_, schedule.for_short(), launcher);
  } else {
    forward(schedule.for_short(), launcher);
  }
  arguments = schedule.for_merge();
  const std::int64_t rows = std::int64_t{arguments.work.capacity} * arguments.heads;
  launcher.launch(merge_, {std::min(ceil_div(rows, kernels::kMergeRows), 4 * multiprocessors_)},
                  &arguments);
}

void CudaPlan::launch_keys(AttentionArguments arguments, const TileLimits& limits,
                           Launcher& launcher,
                           const std::function<void(const AttentionArguments&)>& launch) const {
  arguments.order = order_keys(bucket(), arguments, limits);
  const int replicas = arguments.replicas = count_replicas(arguments, limits.resident_blocks);
  if (replicas == 1) {
    launch(arguments);
    return;
  }
  const int key_heads = arguments.heads / arguments.group;
  kernels::SumReplicasArguments sum{
      {},
      {arguments.grad_k, arguments.grad_v},
      arguments.keys,
      order_rows(arguments.batch, key_heads, arguments.keys, kernels::kCopyRows),
      replicas};
  const auto replace = [&](HeadTensor& gradient, std::int64_t width) {
    if (gradient.data == nullptr) return gradient;
    return gradient = scratch_rows(launcher, arguments.batch, key_heads * replicas, arguments.keys,
                                   width, size_of(bucket().dtype()));
  };
  sum.from[0] = replace(arguments.grad_k, bucket().head_dim);
  sum.from[1] = replace(arguments.grad_v, bucket().value_dim());
  arguments.group /= replicas;
  arguments.order = order_keys(bucket(), arguments, limits);
  launch(arguments);
  launcher.launch(sum_replicas_, {sum.order.blocks()}, &sum);
}

void CudaPlan::preprocess(const AttentionArguments& arguments, Launcher& launcher) const {
  launch_rows(preprocess_, kernels::kPreprocessRows, arguments, launcher);
}

std::unique_ptr<const Plan> cuda_plan(const AttentionProblem& bucket, const Config& config,
                                      const Target& target) {
  if (config.kernel.starts_with("wgmma")) return warpgroup_plan(bucket, config, target);
  return warp_plan(bucket, config, target);
}

}  // namespace structjit::ops::attention
