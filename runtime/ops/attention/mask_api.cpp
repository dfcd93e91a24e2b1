// The masks that are built on a device.

#include <structjit/block_mask.hpp>

#include "core/arithmetic.hpp"
#include "runtime/engine/call.hpp"
#include "runtime/ops/attention/mask_layout.hpp"
#include "runtime/ops/attention/mask_operation.hpp"
#include "runtime/ops/attention/schema.hpp"

namespace structjit::ops::attention {
namespace {

using namespace parameters;
using kernels::BlockListArguments;

constexpr std::array kListBlocks{input("keep").of(Holds::boolean),
                                 output("mask_lists").of(Holds::int32)};
constexpr std::array kMergeLists{indices("counts"),
                                 indices("indices"),
                                 indices("full_counts").shaped_like("counts").optional(),
                                 indices("full_indices").optional(),
                                 output("mask_lists").of(Holds::int32),
                                 integer("key_blocks")};
constexpr std::array kClassify{indices("counts").optional(),
                               indices("indices").optional(),
                               indices("full_counts").shaped_like("counts").optional(),
                               indices("full_indices").optional(),
                               function("mask_mod"),
                               output("mask_lists").of(Holds::int32),
                               integers("mask_layout")};

/// The lists do not depend on it.
constexpr int kAnyBlock = kSmallestBlock;

/// `rank` is 4, or 3 for a tensor with one number for each row.
kernels::HeadTensor rows_of(const Argument& tensor, int rank) {
  return {const_cast<void*>(tensor.data), broadcast_stride(tensor, 0, rank),
          broadcast_stride(tensor, 1, rank), broadcast_stride(tensor, 2, rank),
          broadcast_stride(tensor, rank - 1, rank)};
}

kernels::IndexLists check_given(const Argument& counts, const Argument& indices) {
  if (!counts && !indices) return {};
  if (!counts || !indices)
    fail(ErrorCode::invalid_argument, "counts and their indices must come together");
  const Dims& rows = *counts.shape;
  const Dims& shape = *indices.shape;
  if (shape.size() != 4 || Dims{shape[0], shape[1], shape[2]} != rows) {
    fail(ErrorCode::invalid_argument, indices.name, " has shape ", shape, ", but needs that of ",
         counts.name, ", ", rows, ", and one more axis");
  }
  return {rows_of(counts, 3), rows_of(indices, 4),
          static_cast<int>(std::min<std::int64_t>(shape[3], kernels::kMaxTokens))};
}

/// Adds where the lists go.
BlockMaskProblem describe_lists(const detail::BlockMaskLayout& layout, const Argument& mask,
                                bool from_lists, BlockListArguments& arguments) {
  check_shape(mask, {block_lists_size(layout)}, "which has room for every block");
  check_lists(mask, layout);
  arguments.batch = layout.batch;
  arguments.heads = static_cast<int>(layout.heads);
  arguments.query_blocks = static_cast<int>(layout.query_blocks);
  arguments.key_blocks = static_cast<int>(layout.key_blocks);
  arguments.spans = static_cast<int*>(const_cast<void*>(mask.data));
  arguments.entries = arguments.spans + spans_size(layout);
  return {from_lists, layout.batch * layout.heads * layout.query_blocks * layout.key_blocks};
}

void build(const Call& call, const detail::BlockMaskLayout& layout,
           const BlockListArguments& arguments, bool from_lists, const Argument& mask) {
  BlockMaskOperands operands{arguments, {}};
  const BlockMaskProblem problem = describe_lists(layout, mask, from_lists, operands.lists);
  if (!call.writes()) return;
  if (mask.device.kind == DeviceKind::cpu) prepare_host(call.stream(), problem);
  execute(call.stream(), kBlockMask.erase(problem), &operands);
}

void list_blocks(const Call& call) {
  const Args<kListBlocks> args(call);
  const auto layout = detail::layout_of_blocks(*args["keep"].shape, kAnyBlock);
  BlockListArguments arguments{};
  arguments.keep = rows_of(args["keep"], 4);
  build(call, layout, arguments, false, args["mask_lists"]);
}

void merge_block_lists(const Call& call) {
  const Args<kMergeLists> args(call);
  const auto layout = detail::layout_of_lists(*args["counts"].shape,
                                              args.get<std::int64_t>("key_blocks"), kAnyBlock);
  BlockListArguments arguments{};
  arguments.given[0] = check_given(args["counts"], args["indices"]);
  arguments.given[1] = check_given(args["full_counts"], args["full_indices"]);
  build(call, layout, arguments, true, args["mask_lists"]);
}

void classify_blocks(const Call& call) {
  const auto [problem, operands] = describe_classify(call);
  if (call.writes()) execute(call.stream(), kBlockMask.erase(problem), &operands);
}

}  // namespace

std::pair<BlockMaskProblem, BlockMaskOperands> describe_classify(const Call& call) {
  using Arguments = Args<kClassify>;
  const Arguments args(call);
  const auto layout =
      args.unpack<detail::BlockMaskLayout>("mask_layout").value_or(detail::BlockMaskLayout());
  if (!layout.has_function())
    fail(ErrorCode::invalid_argument, "mask_layout must have the mask's queries and keys");
  BlockMaskOperands operands{};
  auto& [lists, blocks] = operands;
  const bool from_lists = args["counts"] || args["full_counts"];
  BlockMaskProblem problem = describe_lists(layout, args["mask_lists"], from_lists, lists);
  for (const Argument* counts : {&args["counts"], &args["full_counts"]})
    check_shape(*counts, {layout.batch, layout.heads, layout.query_blocks}, "the mask's rows");
  lists.given[0] = check_given(args["counts"], args["indices"]);
  lists.given[1] = check_given(args["full_counts"], args["full_indices"]);

  common::BoundFunction function;
  common::bind_function(call, Arguments::slot("mask_mod"), function);
  problem.mask_mod = function.code;
  blocks = {.captures = function.captures,
            .partial = partial_blocks_of(args["mask_lists"], layout),
            .kinds = nullptr,
            .has_kinds = from_lists,
            .counts = nullptr,
            .has_counts = false,
            .heads = lists.heads,
            .query_blocks = lists.query_blocks,
            .key_blocks = lists.key_blocks,
            .queries = static_cast<int>(layout.queries),
            .keys = static_cast<int>(layout.keys),
            .block = static_cast<int>(layout.block)};
  return {problem, operands};
}

constexpr Schema kClassifySchema{"classify_blocks", {}, kClassify, classify_blocks};
constexpr Schema kListBlocksSchema{"list_blocks", {}, kListBlocks, list_blocks};
constexpr Schema kMergeListsSchema{"merge_block_lists", {}, kMergeLists, merge_block_lists};

}  // namespace structjit::ops::attention

namespace structjit::detail {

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

BlockMaskLayout layout_of_function(std::int64_t batch, std::int64_t heads, std::int64_t queries,
                                   std::int64_t keys, int block) {
  ops::attention::check_block(block);
  if (std::min(queries, keys) < 0 || std::max(queries, keys) > kernels::kMaxTokens) {
    fail(ErrorCode::invalid_argument, "the mask has ", queries, " queries and ", keys,
         " keys, but each must be from 0 to 2^29");
  }
  const BlockMaskLayout layout{
      batch, heads, ceil_div(queries, block), ceil_div(keys, block), block, 0, queries, keys};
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

}  // namespace structjit::detail
