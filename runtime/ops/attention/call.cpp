#include "runtime/ops/attention/call.hpp"

#include <cmath>

#include "runtime/ops/attention/mask_layout.hpp"

namespace structjit::ops::attention {
namespace {

using kernels::HeadTensor;
using kernels::kMaxTokens;

/// Below this, a scale might vanish in float, and then a masked score times it would be NaN.
constexpr double kLeastFoldedScale = 1e-30;

template <class Void>
Argument optional_argument(std::string_view name, const std::optional<TensorView<Void>>& view) {
  return {name, view ? &*view : nullptr};
}

/// It is 0 along an axis of one element, where a caller may give anything.
std::int64_t stride_of(const Argument& tensor, int axis) {
  return broadcast_stride(tensor, axis, tensor.rank());
}

/// A tensor like q or k.
HeadTensor rows_of(const Argument& tensor, bool packed) {
  if (!tensor.has_elements()) return {};
  return {const_cast<void*>(tensor.data), packed ? 0 : stride_of(tensor, 0), stride_of(tensor, 1),
          stride_of(tensor, packed ? 0 : 2), stride_of(tensor, tensor.rank() - 1)};
}

/// A tensor like lse.
HeadTensor numbers_of(const Argument& tensor) {
  if (!tensor.has_elements()) return {};
  return {const_cast<void*>(tensor.data), broadcast_stride(tensor, 0, 3),
          broadcast_stride(tensor, 1, 3), broadcast_stride(tensor, 2, 3), 0};
}

kernels::TokenAxis axis_of(std::int64_t extent, std::int64_t longest, const Argument& offsets,
                           const Argument& lengths) {
  const auto numbers = [](const Argument& tensor) -> kernels::SequenceNumbers {
    if (!tensor) return {};
    return {static_cast<const int*>(tensor.data), stride_of(tensor, 0)};
  };
  return {static_cast<int>(extent),
          static_cast<int>(std::min(extent, std::max<std::int64_t>(longest, 1))), numbers(offsets),
          numbers(lengths)};
}

void describe_tensors(const Tensors& tensors, Call& call) {
  auto& [problem, arguments] = call;
  const bool packed = tensors.is_packed();
  const auto rows = [&](const Argument& tensor) {
    const HeadTensor result = rows_of(tensor, packed);
    call.problem.unaligned |= !has_packed_rows(result, tensor.dtype);
    return result;
  };
  arguments.q = rows(tensors.q);
  arguments.k = rows(tensors.k);
  arguments.v = rows(tensors.v);
  arguments.out = rows(tensors.out);
  arguments.grad_out = rows(tensors.grad_out);
  arguments.grad_q = rows(tensors.grad_q);
  arguments.grad_k = rows(tensors.grad_k);
  arguments.grad_v = rows(tensors.grad_v);
  arguments.lse = numbers_of(tensors.lse);
  arguments.grad_lse = numbers_of(tensors.grad_lse);

  arguments.batch = tensors.batch();
  arguments.heads = static_cast<int>(tensors.heads());
  arguments.group = static_cast<int>(tensors.heads() / tensors.key_heads());
  const int axis = tensors.token_axis();
  arguments.queries =
      axis_of((*tensors.q.shape)[axis], tensors.max_queries(), tensors.query_offsets, {});
  arguments.keys = axis_of((*tensors.k.shape)[axis], tensors.max_keys(), tensors.key_offsets,
                           tensors.key_lengths);

  problem.precision = static_cast<Precision>(std::ranges::find(kPrecisionTypes, tensors.q.dtype) -
                                             kPrecisionTypes.begin());
  problem.head_dim = tensors.head_dim();
  problem.backward = static_cast<bool>(tensors.grad_out);
  problem.lengths = tensors.key_lengths ? Lengths::key_lengths : Lengths::equal;
  if (packed) problem.lengths = Lengths::packed;
  problem.batch = arguments.batch;
  problem.key_heads = tensors.key_heads();
  problem.group = arguments.group;
  problem.queries = arguments.queries.longest;
  problem.keys = arguments.keys.longest;
}

void describe_masks(const detail::AttentionInputs& options, Call& call) {
  auto& [problem, arguments] = call;
  const auto bound = [](std::int64_t given) {
    return given < 0 || given > kMaxTokens ? kMaxTokens : static_cast<int>(given);
  };
  const bool causal = options.causal || (options.mask && options.mask->layout.causal);
  arguments.left = bound(options.window.left);
  arguments.right = causal ? 0 : bound(options.window.right);

  problem.visible = 1;
  if (arguments.left == kMaxTokens && (arguments.right == 0 || arguments.right == kMaxTokens)) {
    problem.band = arguments.right == 0 ? BandKind::causal : BandKind::full;
  } else {
    problem.band = BandKind::window;
    problem.visible = std::min<std::int64_t>(arguments.left + arguments.right + 1, problem.keys);
  }
  if (!options.mask) return;

  const detail::BlockMaskLayout& layout = options.mask->layout;
  arguments.by_query = lists_by_query(*options.mask);
  arguments.by_key = lists_by_key(*options.mask);
  problem.mask = static_cast<MaskKind>(1 + kernels::log2_of(layout.block / kSmallestBlock));
  // The lists hold each kept block twice. Those made on a device have room for all the blocks.
  const std::int64_t rows = layout.batch * layout.heads * layout.query_blocks;
  const std::int64_t kept = std::int64_t{arguments.by_query.capacity} * layout.block /
                            std::max<std::int64_t>(2 * rows, 1);
  problem.visible =
      std::min(kept, problem.band == BandKind::window ? problem.visible : problem.keys);
}

void describe_scores(const Tensors& tensors, Call& call) {
  auto& [problem, arguments] = call;
  const double scale =
      tensors.options.scale.value_or(1 / std::sqrt(static_cast<double>(problem.head_dim)));
  arguments.scale = static_cast<float>(scale);
  arguments.softcap = static_cast<float>(tensors.options.softcap);
  if (const Argument& slopes = tensors.slopes) {
    arguments.slopes = {const_cast<void*>(slopes.data), broadcast_stride(slopes, 0, 2),
                        broadcast_stride(slopes, 1, 2), 0, 0};
  }
  problem.softcap = arguments.softcap != 0;
  problem.alibi = tensors.slopes || (!problem.softcap && scale < kLeastFoldedScale);
}

}  // namespace

Tensors::Tensors(const detail::AttentionInputs& inputs)
    : options(inputs),
      q("q", &inputs.q),
      k("k", &inputs.k),
      v("v", &inputs.v),
      mask("the mask", inputs.mask ? &inputs.mask->lists : nullptr),
      slopes(optional_argument("alibi_slopes", inputs.alibi_slopes)),
      key_lengths(optional_argument("key_lengths", inputs.key_lengths)),
      query_offsets(optional_argument("query_offsets", inputs.query_offsets)),
      key_offsets(optional_argument("key_offsets", inputs.key_offsets)) {}

Tensors::Tensors(const detail::AttentionInputs& inputs,
                 const detail::AttentionBackwardTensors& backward)
    : Tensors(inputs) {
  out = {"out", &backward.out};
  lse = {"lse", &backward.lse};
  grad_out = {"grad_out", &backward.grad_out};
  grad_lse = optional_argument("grad_lse", backward.grad_lse);
  grad_q = optional_argument("grad_q", backward.gradients.q);
  grad_k = optional_argument("grad_k", backward.gradients.k);
  grad_v = optional_argument("grad_v", backward.gradients.v);
}

Call describe(const Tensors& tensors) {
  Call call{};
  describe_tensors(tensors, call);
  describe_masks(tensors.options, call);
  describe_scores(tensors, call);
  return call;
}

}  // namespace structjit::ops::attention
