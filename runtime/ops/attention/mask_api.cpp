// The masks that are built on a device.

#include <structjit/block_mask.hpp>

#include "core/text.hpp"
#include "runtime/engine/engine.hpp"
#include "runtime/ops/attention/mask_layout.hpp"
#include "runtime/ops/attention/mask_operation.hpp"
#include "runtime/ops/attention/schema.hpp"

namespace structjit::detail {
namespace {

using kernels::BlockListArguments;

/// The lists do not depend on it.
constexpr int kAnyBlock = ops::attention::kSmallestBlock;

/// `rank` is 4, or 3 for a tensor with one number for each row.
kernels::HeadTensor rows_of(const Argument& tensor, int rank) {
  return {const_cast<void*>(tensor.data), broadcast_stride(tensor, 0, rank),
          broadcast_stride(tensor, 1, rank), broadcast_stride(tensor, 2, rank),
          broadcast_stride(tensor, rank - 1, rank)};
}

kernels::IndexLists check_given(Argument& counts, Argument& indices, const Dims& rows,
                                Device device) {
  if (!counts && !indices) return {};
  if (!counts || !indices) {
    fail(ErrorCode::invalid_argument, counts.name, " and ", indices.name, " must come together");
  }
  check_index_view(counts, device, DType::i32);
  check_index_view(indices, device, DType::i32);
  check_shape(counts, rows, "the shape of the first counts");
  const Dims& shape = *indices.shape;
  if (shape.size() != 4 || Dims{shape[0], shape[1], shape[2]} != rows) {
    fail(ErrorCode::invalid_argument, indices.name, " has shape ", shape, ", but needs that of ",
         counts.name, ", ", rows, ", and one more axis");
  }
  return {rows_of(counts, 3), rows_of(indices, 4),
          static_cast<int>(std::min<std::int64_t>(shape[3], kernels::kMaxTokens))};
}

/// Has the operation write `lists`.
void build(const Stream& stream, const BlockMaskLayout& layout, BlockListArguments arguments,
           bool from_lists, const TensorView<void>& lists,
           std::initializer_list<const Argument*> inputs) {
  Argument output("the mask", &lists);
  check_index_view(output, stream.device(), DType::i32);
  check_shape(output, {block_lists_size(layout)}, "which has room for every block");
  ops::attention::check_lists(output, layout);
  check_disjoint(output, inputs);
  if (!output.has_elements()) return;

  arguments.batch = layout.batch;
  arguments.heads = static_cast<int>(layout.heads);
  arguments.query_blocks = static_cast<int>(layout.query_blocks);
  arguments.key_blocks = static_cast<int>(layout.key_blocks);
  arguments.spans = static_cast<int*>(lists.data());
  arguments.entries = arguments.spans + ops::attention::spans_size(layout);
  const std::int64_t blocks = layout.batch * layout.heads * layout.query_blocks * layout.key_blocks;
  const ops::attention::BlockMaskProblem problem{from_lists, blocks};
  if (stream.device().kind == DeviceKind::cpu) ops::attention::prepare_host(stream, problem);
  execute(stream, ops::attention::kBlockMask.erase(problem), &arguments);
}

}  // namespace

BlockMaskLayout layout_of_blocks(const Dims& keep_shape, int block) {
  const int rank = keep_shape.size();
  if (rank < 2 || rank > 4) {
    fail(ErrorCode::invalid_argument, "keep has shape ", keep_shape,
         ", but needs [query blocks, key blocks], and may have [heads] or [batch, heads] in front");
  }
  const auto from_end = [&](int axis) { return axis <= rank ? keep_shape[rank - axis] : 1; };
  const BlockMaskLayout layout{from_end(4), from_end(3), from_end(2), from_end(1), block};
  ops::attention::check_layout(layout);
  return layout;
}

BlockMaskLayout layout_of_lists(const Dims& counts_shape, std::int64_t key_blocks, int block) {
  if (counts_shape.size() != 3) {
    fail(ErrorCode::invalid_argument, "counts has shape ", counts_shape,
         ", but needs [batch or 1, heads or 1, query blocks]");
  }
  return layout_of_blocks({counts_shape[0], counts_shape[1], counts_shape[2], key_blocks}, block);
}

void list_blocks(const Stream& stream, const TensorView<const void>& keep,
                 const TensorView<void>& lists) {
  Argument flags("keep", &keep);
  check_index_view(flags, stream.device(), DType::boolean);
  const BlockMaskLayout layout = layout_of_blocks(keep.shape(), kAnyBlock);
  BlockListArguments arguments{};
  arguments.keep = rows_of(flags, 4);
  build(stream, layout, arguments, false, lists, {&flags});
}

void merge_block_lists(const Stream& stream, std::int64_t key_blocks,
                       const TensorView<const void>& counts, const TensorView<const void>& indices,
                       const TensorView<const void>* more_counts,
                       const TensorView<const void>* more_indices, const TensorView<void>& lists) {
  const BlockMaskLayout layout = layout_of_lists(counts.shape(), key_blocks, kAnyBlock);
  Argument partial_counts("counts", &counts);
  Argument partial_indices("indices", &indices);
  Argument full_counts("full counts", more_counts);
  Argument full_indices("full indices", more_indices);
  BlockListArguments arguments{};
  arguments.given[0] =
      check_given(partial_counts, partial_indices, counts.shape(), stream.device());
  arguments.given[1] = check_given(full_counts, full_indices, counts.shape(), stream.device());
  build(stream, layout, arguments, true, lists,
        {&partial_counts, &partial_indices, &full_counts, &full_indices});
}

}  // namespace structjit::detail
