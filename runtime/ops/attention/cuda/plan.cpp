#include "runtime/ops/attention/cuda/plan.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "runtime/ops/attention/cuda/warp_tiers.hpp"
#include "runtime/ops/attention/cuda/warpgroup_tier.hpp"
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
    return {(is_output ? staged : given).*member, (is_output ? given : staged).*member, tokens,
            order_rows(given.batch, heads(given), tokens, kernels::kCopyRows)};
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
          .section_stacks = 1};
}

CudaPlan::CudaPlan(const AttentionProblem& bucket, const Target& target, int split)
    : bucket_(bucket), multiprocessors_(target.multiprocessors), split_(split) {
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

void CudaPlan::issue(const void* operands, Launcher& launcher) const {
  const auto& given = *static_cast<const AttentionArguments*>(operands);
  AttentionArguments arguments = given;
  if (!bucket_.unaligned) {
    issue_aligned(arguments, launcher);
    return;
  }

  using A = AttentionArguments;
  const auto tensors = std::to_array<StagedTensor>({{&A::q, false, false},
                                                    {&A::k, true, false},
                                                    {&A::v, true, false},
                                                    {&A::out, false, !bucket_.backward},
                                                    {&A::grad_out, false, false},
                                                    {&A::grad_q, false, true},
                                                    {&A::grad_k, true, true},
                                                    {&A::grad_v, true, true}});
  const auto is_staged = [&](const StagedTensor& tensor) {
    return !has_packed_rows(given.*tensor.member, bucket_.dtype());
  };
  Copies before;
  Copies after;
  for (const StagedTensor& tensor : tensors) {
    if (!is_staged(tensor)) continue;
    arguments.*tensor.member =
        scratch_rows(launcher, given.batch, tensor.heads(given), tensor.axis(given),
                     bucket_.head_dim, size_of(bucket_.dtype()));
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
  if (bucket_.backward) {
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
  arguments.split_out = floats(splits * bucket_.head_dim);
  arguments.split_lse = floats(splits);
}

std::vector<Config> cuda_candidates(const AttentionProblem& bucket, const Target& target) {
  // A few queries leave most of a warpgroup's rows empty, and the other tiers fill theirs with
  // heads.
  constexpr std::int64_t kLeastQueriesForWgmma = 64;
  std::vector<Config> configs = warp_candidates(bucket, target);
  if (bucket.queries >= kLeastQueriesForWgmma) {
    const std::vector<Config> wgmma_configs = warpgroup_candidates(bucket, target);
    // Short walks of a narrow head are over before the warpgroups' pipeline pays.
    const bool warps_first = bucket.backward && bucket.head_dim <= 32 && bucket.keys_seen() <= 512;
    configs.insert(configs.begin() + (warps_first ? 1 : 0), wgmma_configs.begin(),
                   wgmma_configs.end());
  }
  return configs;
}

std::unique_ptr<const Plan> cuda_plan(const AttentionProblem& bucket, const Config& config,
                                      const Target& target) {
  if (config.kernel.starts_with("wgmma")) return warpgroup_plan(bucket, config, target);
  return warp_plan(bucket, config, target);
}

}  // namespace structjit::ops::attention
