#include <cmath>
#include <limits>

#include "core/arithmetic.hpp"
#include "runtime/engine/call.hpp"
#include "runtime/engine/session.hpp"
#include "runtime/engine/stream_state.hpp"
#include "runtime/ops/attention/mask_layout.hpp"
#include "runtime/ops/attention/mask_operation.hpp"
#include "runtime/ops/attention/rowwise.hpp"
#include "runtime/ops/attention/schema.hpp"

namespace structjit::ops::attention {
namespace {

using namespace parameters;
using detail::BlockMaskLayout;
using kernels::HeadTensor;
using kernels::kMaxTokens;

constexpr std::array kParameters{input("q").gradient(),
                                 input("k").gradient(),
                                 input("v").shaped_like("k").gradient(),
                                 input("alibi_slopes").of(Holds::float32).optional(),
                                 indices("key_lengths").optional(),
                                 indices("query_offsets").optional(),
                                 indices("key_offsets").shaped_like("query_offsets").optional(),
                                 indices("mask_lists").optional(),
                                 function("score_mod").optional().gradient(),
                                 function("mask_mod").optional(),
                                 output("out").shaped_like("q").gradient().saved_for(),
                                 output("lse").of(Holds::float32).optional().gradient().saved_for(),
                                 integers("mask_layout").optional(),
                                 flag("causal").by_default(false),
                                 integer("window_left").by_default(-1),
                                 integer("window_right").by_default(-1),
                                 real("scale").optional(),
                                 real("softcap").by_default(0),
                                 integer("max_query_length").optional(),
                                 integer("max_key_length").optional(),
                                 flag("repeatable").by_default(false).backward_only()};

using Arguments = Args<kParameters>;

struct Extents {
  bool is_packed;
  std::int64_t batch;
  std::int64_t max_queries;
  std::int64_t max_keys;
};

void check_q_and_k(const Arguments& args, bool packed) {
  const int token_axis = packed ? 0 : 2;
  for (const Argument* tensor : {&args["q"], &args["k"]}) {
    const Dims& shape = *tensor->shape;
    if (shape.size() != (packed ? 3 : 4)) {
      fail(ErrorCode::invalid_argument, tensor->name, " has shape ", shape, ", but needs ",
           packed ? "[tokens, heads, d] in a packed batch" : "[batch, heads, length, d]");
    }
    if (std::max(shape[1], shape[token_axis]) > std::numeric_limits<int>::max()) {
      fail(ErrorCode::invalid_argument, tensor->name, " has shape ", shape,
           ", but its heads and tokens must each be fewer than 2^31");
    }
  }
  const std::int64_t d = args["q"].extent(-1);
  if (d == 0 || d > kLargestHeadDim || d % kHeadDimStep != 0) {
    fail(ErrorCode::invalid_argument, "q has a head dimension of ", d,
         ", but it must be a multiple of ", kHeadDimStep, " from ", kHeadDimStep, " to ",
         kLargestHeadDim, "; pad q, k and v with zeros, and give the scale");
  }
  Dims key_shape = *args["q"].shape;
  for (const int axis : {1, token_axis}) key_shape[axis] = (*args["k"].shape)[axis];
  check_shape(args["k"], key_shape,
              packed ? "with the head dimension of q" : "with the batch and head dimension of q");

  const std::int64_t heads = args["q"].extent(1);
  const std::int64_t key_heads = args["k"].extent(1);
  if (heads != key_heads && (heads == 0 || key_heads == 0 || heads % key_heads != 0)) {
    fail(ErrorCode::invalid_argument, "q has ", heads, " heads and k has ", key_heads,
         ", but those of q must be a multiple of those of k");
  }
}

void check_lse(const Arguments& args, bool packed) {
  const Dims& q = *args["q"].shape;
  Dims shape = packed ? Dims{q[1], q[0]} : Dims{q[0], q[1], q[2]};
  const char* meaning = packed ? "the heads and tokens of q" : "the batch, heads and length of q";
  if (args.has("score_mod")) {
    shape.push_back(2);
    meaning = "with a score_mod, a value and its remainder for each query";
  }
  check_shape(args["lse"], shape, meaning);
}

Extents check_shapes(const Arguments& args) {
  const Argument& offsets = args["query_offsets"];
  const bool packed = static_cast<bool>(offsets);
  if (packed != static_cast<bool>(args["key_offsets"]))
    fail(ErrorCode::invalid_argument, "a packed batch needs both query_offsets and key_offsets");
  if (packed && (offsets.rank() != 1 || !offsets.has_elements())) {
    fail(ErrorCode::invalid_argument, "query_offsets has shape ", *offsets.shape,
         ", but needs [batch + 1]");
  }
  check_q_and_k(args, packed);

  const auto longest = [&](std::optional<std::int64_t> hint, const Argument& tensor) {
    if (hint && !packed)
      fail(ErrorCode::invalid_argument, "a maximum length is given, but there are no offsets");
    const std::int64_t length = hint.value_or(tensor.extent(packed ? 0 : 2));
    if (length < 0 || length > kMaxTokens) {
      fail(ErrorCode::invalid_argument, packed ? "a maximum length is " : "a length is ", length,
           ", but must be from 0 to 2^29");
    }
    return length;
  };
  const Dims& shape = *args["q"].shape;
  const Extents extents{packed, packed ? offsets.extent(0) - 1 : shape[0],
                        longest(args.find<std::int64_t>("max_query_length"), args["q"]),
                        longest(args.find<std::int64_t>("max_key_length"), args["k"])};
  if (args["lse"]) check_lse(args, packed);
  if (const Argument& lengths = args["key_lengths"])
    check_shape(lengths, {extents.batch}, "one for each sequence");
  if (const Argument& slopes = args["alibi_slopes"])
    check_broadcasts(slopes, {extents.batch, shape[1]}, "the batch and heads of q");
  return extents;
}

/// The blocks were sorted for certain sequences, heads and tokens, and say nothing of any others.
void check_mask_function(const Arguments& args, const AttentionProblem& problem) {
  const auto layout = args.unpack<BlockMaskLayout>("mask_layout").value_or(BlockMaskLayout());
  if (problem.lengths != Lengths::packed &&
      (problem.queries > layout.queries || problem.keys > layout.keys)) {
    fail(ErrorCode::invalid_argument, "there are ", problem.queries, " queries and ", problem.keys,
         " keys, but the mask was made for ", layout.queries, " and ", layout.keys);
  }
  const auto check_axis = [&](const char* index, std::int64_t own, std::int64_t needed,
                              const char* noun) {
    if (own >= needed || problem.mask_mod->mentions(index) == 0) return;
    fail(ErrorCode::invalid_argument, "the mask's mask_mod reads ", index,
         ", but the mask was made for one ", noun, " and the call has ", needed);
  };
  check_axis("b", layout.batch, problem.batch, "sequence");
  check_axis("h", layout.heads, args["q"].extent(1), "head");
}

void check_mask(const Arguments& args, const Extents& extents, const BlockMaskLayout& layout) {
  check_lists(args["mask_lists"], layout);
  const std::int64_t query_blocks = ceil_div(extents.max_queries, layout.block);
  const std::int64_t key_blocks = ceil_div(extents.max_keys, layout.block);
  const bool covers = layout.query_blocks >= query_blocks && layout.key_blocks >= key_blocks;
  const bool is_exact = layout.query_blocks == query_blocks && layout.key_blocks == key_blocks;
  // A hint may be too small. But with fewer queries than keys, a square mask is a mistake.
  const bool is_hinted = extents.is_packed && extents.max_queries == extents.max_keys;
  if (!(is_hinted ? covers : is_exact)) {
    fail(ErrorCode::invalid_argument, "the mask has ", layout.query_blocks, " by ",
         layout.key_blocks, " blocks of ", layout.block, ", but ", extents.max_queries,
         " queries and ", extents.max_keys, " keys need ", query_blocks, " by ", key_blocks);
  }
  if ((layout.batch != 1 && layout.batch != extents.batch) ||
      (layout.heads != 1 && layout.heads != args["q"].extent(1))) {
    fail(ErrorCode::invalid_argument, "the mask's batch and heads are ",
         Dims{layout.batch, layout.heads}, ", but each must be 1 or that of q, which has ",
         Dims{extents.batch, args["q"].extent(1)});
  }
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
HeadTensor numbers_of(const Argument& tensor, bool has_remainders) {
  if (!tensor.has_elements()) return {};
  const auto stride = [&](int axis) {
    return broadcast_stride(tensor, axis, has_remainders ? 4 : 3);
  };
  return {const_cast<void*>(tensor.data), stride(0), stride(1), stride(2),
          has_remainders ? stride(3) : 0};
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

void describe_tensors(const Arguments& args, const Extents& extents, AttentionCall& call) {
  auto& [problem, arguments, functions] = call;
  const bool packed = extents.is_packed;
  const auto rows = [&](const Argument& tensor) {
    const HeadTensor result = rows_of(tensor, packed);
    call.problem.unaligned |= !has_packed_rows(result, tensor.dtype);
    return result;
  };
  const Argument& q = args["q"];
  const Argument& k = args["k"];
  arguments.q = rows(q);
  arguments.k = rows(k);
  arguments.v = rows(args["v"]);
  arguments.out = rows(args["out"]);
  arguments.grad_out = rows(args["grad_out"]);
  arguments.grad_q = rows(args["grad_q"]);
  arguments.grad_k = rows(args["grad_k"]);
  arguments.grad_v = rows(args["grad_v"]);
  arguments.lse = numbers_of(args["lse"], args.has("score_mod"));
  arguments.grad_lse = numbers_of(args["grad_lse"], args.has("score_mod"));

  arguments.batch = extents.batch;
  arguments.heads = static_cast<int>(q.extent(1));
  arguments.group = static_cast<int>(q.extent(1) / std::max<std::int64_t>(k.extent(1), 1));
  const int axis = packed ? 0 : 2;
  arguments.queries = axis_of(q.extent(axis), extents.max_queries, args["query_offsets"], kAbsent);
  arguments.keys =
      axis_of(k.extent(axis), extents.max_keys, args["key_offsets"], args["key_lengths"]);

  problem.precision =
      static_cast<Precision>(std::ranges::find(kPrecisionTypes, q.dtype) - kPrecisionTypes.begin());
  problem.head_dim = q.extent(-1);
  problem.backward = args.is_backward();
  problem.repeatable = args.get<bool>("repeatable");
  problem.lengths = args["key_lengths"] ? Lengths::key_lengths : Lengths::equal;
  if (packed) problem.lengths = Lengths::packed;
  problem.batch = arguments.batch;
  problem.key_heads = k.extent(1);
  problem.group = arguments.group;
  problem.queries = arguments.queries.longest;
  problem.keys = arguments.keys.longest;
}

void describe_masks(const Arguments& args, const Extents& extents, AttentionCall& call) {
  auto& [problem, arguments, functions] = call;
  const auto layout = args.unpack<BlockMaskLayout>("mask_layout");
  if (layout.has_value() != static_cast<bool>(args["mask_lists"]))
    fail(ErrorCode::invalid_argument,
         "mask_lists and mask_layout must come together, as from sj_mask_arg");
  if (args.has("mask_mod") != (layout && layout->has_function()))
    fail(ErrorCode::invalid_argument, "mask_mod must come with the mask that was made from it");
  const auto left = args.get<std::int64_t>("window_left");
  const auto right = args.get<std::int64_t>("window_right");
  if (left < -1 || right < -1) {
    fail(ErrorCode::invalid_argument, "the window is (", left, ", ", right,
         "), but each side must be 0 or more, or -1 for no bound");
  }
  const auto bound = [](std::int64_t given) {
    return given < 0 || given > kMaxTokens ? kMaxTokens : static_cast<int>(given);
  };
  arguments.left = bound(left);
  arguments.right = args.get<bool>("causal") || (layout && layout->causal) ? 0 : bound(right);

  problem.visible = 1;
  if (arguments.left == kMaxTokens && (arguments.right == 0 || arguments.right == kMaxTokens)) {
    problem.band = arguments.right == 0 ? BandKind::causal : BandKind::full;
  } else {
    problem.band = BandKind::window;
    problem.visible = std::min<std::int64_t>(arguments.left + arguments.right + 1, problem.keys);
  }
  if (!layout) return;

  check_mask(args, extents, *layout);
  arguments.by_query = lists_by_query(args["mask_lists"], *layout);
  arguments.by_key = lists_by_key(args["mask_lists"], *layout);
  problem.mask = static_cast<MaskKind>(1 + kernels::log2_of(layout->block / kSmallestBlock));
  if (problem.mask_mod != nullptr) {
    kernels::AttentionFunctions& own = functions->for_kernels;
    own.partial = partial_blocks_of(args["mask_lists"], *layout);
    own.mask_queries = static_cast<int>(layout->queries);
    own.mask_keys = static_cast<int>(layout->keys);
  }
  // The lists hold each kept block twice. Those made on a device have room for all the blocks.
  const std::int64_t rows = layout->batch * layout->heads * layout->query_blocks;
  const std::int64_t kept = std::int64_t{arguments.by_query.capacity} * layout->block /
                            std::max<std::int64_t>(2 * rows, 1);
  problem.visible =
      std::min(kept, problem.band == BandKind::window ? problem.visible : problem.keys);
}

void describe_scores(const Arguments& args, AttentionCall& call) {
  constexpr double kLargest = 1e18;  // Its square, and any ratio of two, is still a float.
  // Below this, a scale might vanish in float, and then a masked score times it would be NaN.
  constexpr double kLeastFoldedScale = 1e-30;
  auto& [problem, arguments, functions] = call;
  const double scale =
      args.find<double>("scale").value_or(1 / std::sqrt(static_cast<double>(problem.head_dim)));
  if (!(std::abs(scale) <= kLargest)) {
    fail(ErrorCode::invalid_argument, "scale is ", scale, ", but must be finite, from ", -kLargest,
         " to ", kLargest);
  }
  const auto softcap = args.get<double>("softcap");
  const bool cap_in_range = softcap >= 1 / kLargest && softcap <= kLargest;
  if (softcap != 0 && !cap_in_range) {
    fail(ErrorCode::invalid_argument, "softcap is ", softcap, ", but must be from ", 1 / kLargest,
         " to ", kLargest, ", or 0 for no cap");
  }
  arguments.scale = static_cast<float>(scale);
  arguments.softcap = static_cast<float>(softcap);
  const Argument& slopes = args["alibi_slopes"];
  if (slopes) {
    arguments.slopes = {const_cast<void*>(slopes.data), broadcast_stride(slopes, 0, 2),
                        broadcast_stride(slopes, 1, 2), 0, 0};
  }
  problem.softcap = softcap != 0;
  problem.alibi =
      slopes || (!problem.softcap && problem.score_mod == nullptr && scale < kLeastFoldedScale);
}

void describe_functions(const Call& given, AttentionCall& call) {
  auto& [problem, arguments, functions] = call;
  if (arguments.batch > std::numeric_limits<int>::max())
    fail(ErrorCode::invalid_argument, "with a function, the batch must be below 2^31");
  functions = std::make_unique<AttentionCall::Functions>();
  common::BoundFunction mask_mod;
  common::bind_function(given, Arguments::slot("score_mod"), functions->score_mod);
  common::bind_function(given, Arguments::slot("mask_mod"), mask_mod);
  problem.score_mod = functions->score_mod.code;
  problem.mask_mod = mask_mod.code;
  functions->for_kernels.score_mod = functions->score_mod.captures;
  functions->for_kernels.mask_mod = mask_mod.captures;
  arguments.functions = &functions->for_kernels;
}

void run(const Call& call) {
  AttentionCall described = describe(call);
  AttentionProblem& problem = described.problem;
  if (problem.mask_mod != nullptr) check_mask_function(Arguments(call), problem);
  if (!call.writes()) return;
  problem.repeatable |=
      problem.backward && StreamState::of(call.stream()).session().settings().deterministic;
  execute(call.stream(), kAttention.erase(problem), &described);
}

constexpr Schema kSchema{"attention", kSingleOrHalf, kParameters, run};

}  // namespace

AttentionCall describe(const Call& given) {
  const Arguments args(given);
  const Extents extents = check_shapes(args);
  AttentionCall call{};
  describe_tensors(args, extents, call);
  if (args.has("score_mod") || args.has("mask_mod") || args.has("grad_score_mod"))
    describe_functions(given, call);
  describe_masks(args, extents, call);
  describe_scores(args, call);
  return call;
}

extern constinit const Family kFamily{
    {&kAttention, &kBlockMask, &kMergeAttention, &kAppendToPages},
    {&kSchema, &kListBlocksSchema, &kMergeListsSchema, &kClassifySchema, &kMergeAttentionSchema,
     &kAppendToPagesSchema}};

}  // namespace structjit::ops::attention
