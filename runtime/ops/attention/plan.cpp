#include "runtime/ops/attention/plan.hpp"

#include "core/arithmetic.hpp"

namespace structjit::ops::attention {
namespace {

using kernels::AttentionArguments;
using kernels::TileOrder;

TileOrder cut(const AttentionProblem& bucket, int rows, int heads, int length) {
  TileOrder order{};
  order.heads = heads;
  order.tokens = rows / heads;
  if (bucket.block() != 0) {
    order.tokens = std::min(static_cast<int>(std::bit_floor(static_cast<unsigned>(order.tokens))),
                            bucket.block());
  }
  order.tiles = static_cast<int>(ceil_div(length, order.tokens));
  order.splits = 1;
  return order;
}

/// Whether a function looks like a learned table of relative positions. Only speed depends on it.
bool is_of_distance(const UserCode& code) {
  return code.mentions("i_minus_j") > 0 && code.mentions("i") + code.mentions("j") == 0 &&
         std::ranges::count(code.captures(), true, &UserCode::Capture::has_gradient) == 1;
}

/// Each group of heads has `group_stacks` stacks, which meet two rows for each of `tokens_met`.
void arrange(TileOrder& order, const AttentionProblem& bucket, const AttentionArguments& arguments,
             int group_stacks, std::int64_t tokens_met, const TileLimits& limits) {
  order.sequence_stacks = arguments.heads / arguments.group * group_stacks;
  order.stacks = arguments.batch * order.sequence_stacks;
  // Only causal tiles, and those of a mask's function, have lengths that are likely to differ.
  // Others go head by head, which spreads the reading of memory evenly.
  if (bucket.band != BandKind::causal && bucket.mask_mod == nullptr) {
    order.section_stacks = group_stacks;
    order.last_section = order.stacks;
    return;
  }
  const std::int64_t group_bytes =
      tokens_met * (bucket.head_dim + bucket.value_dim()) * size_of(bucket.dtype());
  const std::int64_t groups = std::max<std::int64_t>(order.stacks / group_stacks, 1);
  const std::int64_t fitting =
      std::max<std::int64_t>(limits.cache_bytes / std::max<std::int64_t>(group_bytes, 1), 1);
  order.section_stacks = std::min(groups, fitting) * group_stacks;
  const std::int64_t last_stacks = std::max(
      kernels::stacks_in_last_section(static_cast<int>(limits.resident_blocks), order.tiles),
      bucket.mask_mod != nullptr ? 4 * group_stacks : 0);
  order.last_section = std::max<std::int64_t>(order.stacks - last_stacks, 0) /
                       order.section_stacks * order.section_stacks;
}

}  // namespace

KernelSource row_source_for(const AttentionProblem& bucket) {
  return KernelSource()
      .type("Data", bucket.dtype())
      .number("kHeadDim", bucket.head_dim)
      .number("kValueDim", bucket.value_dim())
      .flag("kHasRemainders", bucket.has_remainders())
      .flag("kSinks", bucket.sinks)
      .flag("kVarlen", bucket.lengths == Lengths::packed);
}

AttentionPlan::AttentionPlan(const AttentionProblem& bucket, const Target& target)
    : bucket_(bucket),
      has_capture_gradients_(bucket.backward && common::has_gradients(bucket.score_mod)) {
  if (bucket.lengths == Lengths::packed) {
    fill_unused_ =
        add(KernelSource()
                .type("Data", bucket.dtype())
                .instantiate("attention/fill_unused.hpp", "FillUnused", "attention_fill",
                             target.kind == DeviceKind::cuda ? kernels::kRowKernelThreads : 0));
  }
  if (!has_capture_gradients_ && !bucket.has_bias_gradient()) return;
  sums_ = {bucket.dtype(), bucket.repeatable, target};
  round_sums_ = add(sums_.rounding_kernel());
}

KernelSource AttentionPlan::source() const {
  KernelSource source = row_source_for(bucket_);
  sums_.add_to(source);
  return source.number("kBlock", bucket_.block())
      .flag("kSoftcap", bucket_.softcap)
      .flag("kAlibi", bucket_.alibi)
      .flag("kHasBias", bucket_.bias != BiasKind::none)
      .type("Bias", bucket_.bias_dtype())
      .flag("kBiasGradient", bucket_.has_bias_gradient())
      .flag("kPadding", bucket_.padding)
      .flag("kDropout", bucket_.dropout)
      .flag("kInvariant", bucket_.batch_invariant)
      .flag("kPaged", bucket_.is_paged())
      .type("Stored", bucket_.page_dtype())
      .flag("kLatent", bucket_.latent)
      .flag("kIsOfDistance",
            has_capture_gradients_ && !bucket_.repeatable && is_of_distance(*bucket_.score_mod))
      .function("ScoreMod", kScoreMod, bucket_.score_mod)
      .function("MaskMod", kMaskMod, bucket_.mask_mod);
}

void AttentionPlan::issue(const void* operands, Launcher& launcher) const {
  const auto& call = *static_cast<const AttentionCall*>(operands);
  if (call.fills_unused) fill_unused(call.arguments, launcher);
  if (!call.functions && !call.bias_gradient) {
    issue_kernels(call.arguments, launcher);
    return;
  }
  AttentionArguments arguments = call.arguments;
  kernels::AttentionFunctions functions{};
  if (call.functions) {
    functions = call.functions->for_kernels;
    arguments.functions = &functions;
    if (has_capture_gradients_)
      sums_.clear(call.functions->score_mod, functions.score_mod, launcher);
  }
  void*& bias_sums = arguments.bias_sums.data;
  if (call.bias_gradient) bias_sums = sums_.clear(*call.bias_gradient, launcher);
  issue_kernels(arguments, launcher);
  using common::CaptureSums;
  if (call.functions && has_capture_gradients_)
    CaptureSums::round(call.functions->score_mod, functions.score_mod, round_sums_, launcher);
  if (call.bias_gradient) CaptureSums::round(*call.bias_gradient, bias_sums, round_sums_, launcher);
}

void AttentionPlan::fill_unused(const AttentionArguments& call, Launcher& launcher) const {
  using kernels::FillUnusedArguments;
  const int key_heads = call.heads / std::max(call.group, 1);
  const FillUnusedArguments arguments =
      bucket_.backward
          ? FillUnusedArguments{{{call.grad_q, call.queries, call.heads, call.key_width, false},
                                 {call.grad_k, call.keys, key_heads, call.key_width, false},
                                 {call.grad_v, call.keys, key_heads, call.value_width, false}},
                                call.batch}
          : FillUnusedArguments{
                {{call.out, call.queries, call.heads, call.value_width, false},
                 {call.lse, call.queries, call.heads, bucket_.has_remainders() ? 2 : 1, true},
                 {}},
                call.batch};
  constexpr std::int64_t kBlocksPerTask = 256;
  const int tokens = std::max(call.queries.extent, bucket_.backward ? call.keys.extent : 0);
  launcher.launch(fill_unused_, {ceil_div(tokens, FillUnusedArguments::kTokens), kBlocksPerTask},
                  &arguments);
}

TileOrder order_queries(const AttentionProblem& bucket, const AttentionArguments& arguments,
                        TileLimits limits) {
  const int group = arguments.group;
  const int length = arguments.queries.longest;
  const bool shared_mask = arguments.by_query.head_stride == 0;
  const int most_heads = shared_mask ? std::min({limits.heads, limits.rows, group}) : 1;
  const auto tiles = [&](const TileOrder& order) {
    return std::int64_t{order.tiles} * (group / order.heads);
  };
  TileOrder best = cut(bucket, limits.rows, 1, length);
  for (int heads = 2; heads <= most_heads; ++heads) {
    if (group % heads != 0) continue;
    const TileOrder order = cut(bucket, limits.rows, heads, length);
    if (tiles(order) < tiles(best)) best = order;
  }
  arrange(best, bucket, arguments, group / best.heads, arguments.keys.longest, limits);
  return best;
}

TileOrder order_keys(const AttentionProblem& bucket, const AttentionArguments& arguments,
                     TileLimits limits) {
  TileOrder order = cut(bucket, limits.rows, 1, arguments.keys.longest);
  arrange(order, bucket, arguments, 1, std::int64_t{arguments.group} * arguments.queries.longest,
          limits);
  return order;
}

kernels::HeadTensor scratch_rows(Launcher& launcher, std::int64_t batch, int heads,
                                 const kernels::TokenAxis& axis, std::int64_t size,
                                 int element_bytes) {
  const bool packed = axis.offsets.data != nullptr;
  const std::int64_t head_stride = axis.extent * size;
  return {launcher.scratch((packed ? 1 : batch) * heads * head_stride * element_bytes),
          packed ? 0 : heads * head_stride, head_stride, size, 1};
}

}  // namespace structjit::ops::attention
