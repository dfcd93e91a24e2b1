#include <cmath>

#include "core/arithmetic.hpp"
#include "runtime/engine/call.hpp"
#include "runtime/engine/session.hpp"
#include "runtime/engine/stream_state.hpp"
#include "runtime/ops/attention/describe.hpp"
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
                                 input("v").gradient(),
                                 input("alibi_slopes").of(Holds::float32).optional(),
                                 indices("key_lengths").optional(),
                                 indices("query_offsets").optional(),
                                 indices("key_offsets").shaped_like("query_offsets").optional(),
                                 indices("mask_lists").optional(),
                                 input("bias").of(Holds::any).optional().gradient(),
                                 input("sinks").of(Holds::float32).optional().gradient(),
                                 indices("key_starts").optional(),
                                 indices("query_lengths").optional(),
                                 input("dropout_seed").of(Holds::any).optional(),
                                 function("score_mod").optional().gradient(),
                                 function("mask_mod").optional(),
                                 output("out").gradient().saved_for(),
                                 output("lse").of(Holds::float32).optional().gradient().saved_for(),
                                 integers("mask_layout").optional(),
                                 flag("causal").by_default(false),
                                 integer("window_left").by_default(-1),
                                 integer("window_right").by_default(-1),
                                 real("scale").optional(),
                                 real("softcap").by_default(0),
                                 integer("max_query_length").optional(),
                                 integer("max_key_length").optional(),
                                 real("dropout").by_default(0),
                                 flag("batch_invariant").by_default(false),
                                 flag("fill_unused").by_default(false),
                                 flag("repeatable").by_default(false).backward_only()};

using Arguments = Args<kParameters>;

struct Extents {
  bool is_packed;
  std::int64_t batch;
  std::int64_t max_queries;
  std::int64_t max_keys;
};

bool has_remainders(const Arguments& args) {
  return args.has("score_mod") || (args["bias"] && args["bias"].dtype != DType::boolean);
}

void check_q_k_and_v(const Arguments& args, bool packed) {
  const int token_axis = packed ? 0 : 2;
  for (const Argument* tensor : {&args["q"], &args["k"], &args["v"]}) {
    check_rows(*tensor, packed ? 3 : 4,
               packed ? "[tokens, heads, d] in a packed batch" : "[batch, heads, length, d]");
    if (const std::int64_t d = tensor->extent(-1); d == 0 || d > kLargestHeadDim) {
      fail(ErrorCode::invalid_argument, tensor->name, " has a head dimension of ", d,
           ", but it must be from 1 to ", kLargestHeadDim);
    }
  }
  Dims shape = *args["q"].shape;
  for (const int axis : {1, token_axis}) shape[axis] = args["k"].extent(axis);
  check_shape(args["k"], shape,
              packed ? "with the head dimension of q" : "with the batch and head dimension of q");
  shape[shape.size() - 1] = args["v"].extent(-1);
  check_shape(args["v"], shape, "the shape of k, with any head dimension");
  check_heads(args["q"].extent(1), args["k"].extent(1), "k");
  check_out(args["out"], args["q"], args["v"]);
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
  check_q_k_and_v(args, packed);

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
  check_lse(args["lse"], args["q"], has_remainders(args));
  for (const Argument* own : {&args["key_lengths"], &args["key_starts"], &args["query_lengths"]}) {
    if (*own) check_shape(*own, {extents.batch}, "one for each sequence");
  }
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

kernels::TokenAxis axis_of(std::int64_t extent, std::int64_t longest, const Argument& offsets,
                           const Argument& lengths) {
  return {static_cast<int>(extent),
          static_cast<int>(std::min(extent, std::max<std::int64_t>(longest, 1))),
          sequence_numbers_of(offsets), sequence_numbers_of(lengths)};
}

void describe_tensors(const Arguments& args, const Extents& extents, AttentionCall& call) {
  AttentionProblem& problem = call.problem;
  kernels::AttentionArguments& arguments = call.arguments;
  const bool packed = extents.is_packed;
  const auto rows = [&](const Argument& tensor) { return rows_of(tensor, problem); };
  const Argument& q = args["q"];
  const Argument& k = args["k"];
  arguments.q = rows(q);
  arguments.k = rows(k);
  arguments.v = rows(args["v"]);
  arguments.out = rows(args["out"]);
  arguments.lse = numbers_of(args["lse"], has_remainders(args));
  if (args.is_backward()) {
    arguments.grad_out = rows(args["grad_out"]);
    arguments.grad_q = rows(args["grad_q"]);
    arguments.grad_k = rows(args["grad_k"]);
    arguments.grad_v = rows(args["grad_v"]);
    arguments.grad_lse = numbers_of(args["grad_lse"], has_remainders(args));
    arguments.grad_sinks = head_numbers_of(args["grad_sinks"]);
  }

  arguments.batch = extents.batch;
  const int axis = packed ? 0 : 2;
  arguments.queries =
      axis_of(q.extent(axis), extents.max_queries, args["query_offsets"], args["query_lengths"]);
  arguments.keys =
      axis_of(k.extent(axis), extents.max_keys, args["key_offsets"], args["key_lengths"]);
  arguments.key_starts = sequence_numbers_of(args["key_starts"]);
  describe_extents(q, k.extent(1), args["v"].extent(-1), call);

  problem.backward = args.is_backward();
  problem.repeatable = args.get<bool>("repeatable");
  problem.batch_invariant = args.get<bool>("batch_invariant") && !problem.backward;
  problem.padding = args.has("key_starts") || args.has("query_lengths");
  problem.lengths = args["key_lengths"] ? Lengths::key_lengths : Lengths::equal;
  if (packed) problem.lengths = Lengths::packed;
}

void describe_masks(const Arguments& args, const Extents& extents, AttentionCall& call) {
  auto& [problem, arguments, functions, bias_gradient, fills_unused] = call;
  const auto layout = args.unpack<BlockMaskLayout>("mask_layout");
  if (layout.has_value() != static_cast<bool>(args["mask_lists"]))
    fail(ErrorCode::invalid_argument,
         "mask_lists and mask_layout must come together, as from sj_mask_arg");
  if (args.has("mask_mod") != (layout && layout->has_function()))
    fail(ErrorCode::invalid_argument, "mask_mod must come with the mask that was made from it");
  describe_band(args.get<std::int64_t>("window_left"), args.get<std::int64_t>("window_right"),
                args.get<bool>("causal") || (layout && layout->causal), call);
  if (!layout) return;

  if (args.get<bool>("batch_invariant"))
    fail(ErrorCode::invalid_argument, "batch_invariant cannot be combined with a block mask");
  check_mask(args, extents, *layout);
  arguments.by_query = lists_by_query(args["mask_lists"], *layout);
  arguments.by_key = lists_by_key(args["mask_lists"], *layout);
  problem.mask = static_cast<MaskKind>(1 + kernels::log2_of(layout->block / kSmallestBlock));
  if (functions && problem.mask_mod != nullptr) {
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

void describe_bias(const Arguments& args, const Extents& extents, AttentionCall& call) {
  auto& [problem, arguments, functions, bias_gradient, fills_unused] = call;
  const auto& [bias, gradient] = args.with_gradient("bias");
  if (extents.is_packed)
    fail(ErrorCode::invalid_argument, "a packed batch takes no bias; give it a score_mod instead");
  if (bias.dtype == DType::boolean) {
    if (gradient) fail(ErrorCode::invalid_argument, "a boolean bias has no gradient");
    problem.bias = BiasKind::boolean;
  } else {
    check_dtype_or_accumulator(bias, args["q"]);
    problem.bias = bias.dtype == problem.dtype() ? BiasKind::data : BiasKind::f32;
  }
  check_broadcasts(bias, {extents.batch, arguments.heads, extents.max_queries, extents.max_keys},
                   "[batch, heads, queries, keys]");
  check_batch_fits_int(call);
  const auto broadcast = [](const Argument& tensor) -> HeadTensor {
    const auto stride = [&](int axis) { return broadcast_stride(tensor, axis, 4); };
    return {const_cast<void*>(tensor.data), stride(0), stride(1), stride(2), stride(3)};
  };
  // With no score, there is nothing to add it to.
  if (!bias.has_elements()) return;
  arguments.bias = broadcast(bias);
  if (!gradient) return;
  problem.bias_gradient = true;
  bias_gradient = common::gradient_of(bias, gradient);
  const Dims strides = contiguous_strides(*bias.shape);
  Argument sums = bias;
  sums.strides = &strides;
  arguments.bias_sums = broadcast(sums);
}

void describe_dropout(const Arguments& args, AttentionCall& call) {
  const auto rate = args.get<double>("dropout");
  if (std::isnan(rate) || rate < 0 || rate > 1)
    fail(ErrorCode::invalid_argument, "dropout is ", rate, ", but must be from 0 to 1");
  const Argument& seed = args["dropout_seed"];
  if (seed) {
    check_dtype(seed, DType::i64);
    check_shape(seed, {1}, "one number");
  }
  call.arguments.out_scale = rate < 1 ? static_cast<float>(1 / (1 - rate)) : 0;
  if (rate == 0) return;
  if (!seed) fail(ErrorCode::invalid_argument, "dropout is ", rate, ", but has no dropout_seed");
  call.problem.dropout = true;
  call.arguments.dropout = {static_cast<const kernels::i64*>(seed.data),
                            static_cast<kernels::u32>(std::min(rate * 0x1p32, 0x1p32 - 1))};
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
    describe_functions(given, Arguments::slot("score_mod"), Arguments::slot("mask_mod"), call);
  describe_masks(args, extents, call);
  describe_scores({args.find<double>("scale"), 1, args.get<double>("softcap"), args["alibi_slopes"],
                   args["sinks"]},
                  call);
  if (call.problem.backward) call.problem.sinks = args.has("grad_sinks");
  if (args.has("bias")) describe_bias(args, extents, call);
  describe_dropout(args, call);
  call.fills_unused = extents.is_packed && args.get<bool>("fill_unused");
  return call;
}

extern constinit const Family kFamily{
    {&kAttention, &kPagedAttention, &kBlockMask, &kMergeAttention, &kAppendToPages},
    {&kSchema, &kPagedAttentionSchema, &kListBlocksSchema, &kMergeListsSchema, &kClassifySchema,
     &kMergeAttentionSchema, &kAppendToPagesSchema}};

}  // namespace structjit::ops::attention
