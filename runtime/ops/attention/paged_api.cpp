#include <cmath>
#include <limits>

#include "core/arithmetic.hpp"
#include "runtime/engine/stream_state.hpp"
#include "runtime/ops/attention/describe.hpp"

namespace structjit::ops::attention {
namespace {

using namespace parameters;
using kernels::HeadTensor;
using kernels::kMaxTokens;

constexpr std::array kParameters{input("q"),
                                 input("k_pages").of(Holds::any).cache(),
                                 input("v_pages").of(Holds::any).cache(),
                                 indices("page_table"),
                                 indices("key_lengths"),
                                 indices("query_offsets").optional(),
                                 input("alibi_slopes").of(Holds::float32).optional(),
                                 input("sinks").of(Holds::float32).optional(),
                                 function("score_mod").optional(),
                                 output("out"),
                                 output("lse").of(Holds::float32).optional(),
                                 flag("causal").by_default(true),
                                 integer("window_left").by_default(-1),
                                 integer("window_right").by_default(-1),
                                 real("scale").optional(),
                                 real("softcap").by_default(0),
                                 real("k_scale").by_default(1),
                                 real("v_scale").optional(),
                                 flag("batch_invariant").by_default(false),
                                 flag("fill_unused").by_default(false)};

using Arguments = Args<kParameters>;

bool is_latent(const Argument& k_pages, const Argument& v_pages) {
  bool is_view = k_pages.data == v_pages.data && v_pages.extent(-1) <= k_pages.extent(-1);
  for (int axis = 0; axis < 4; ++axis)
    is_view &= stride_of(k_pages, axis) == stride_of(v_pages, axis);
  return is_view;
}

void check_pools(const Arguments& args) {
  const Argument& q = args["q"];
  const Argument& k_pages = args["k_pages"];
  const Argument& v_pages = args["v_pages"];
  check_rows(q, 3, "[tokens, heads, d]");
  for (const Argument* pool : {&k_pages, &v_pages})
    check_rows(*pool, 4, "[pages, page size, key heads, d]");
  if (k_pages.dtype != DType::e4m3) check_dtype(k_pages, q);
  check_dtype(v_pages, k_pages);
  check_shape(k_pages, with_extent(k_pages, 3, q.extent(2)), "with the head dimension of q");
  check_shape(v_pages, with_extent(k_pages, 3, v_pages.extent(3)),
              "the shape of k_pages, with any head dimension");
  check_heads(q.extent(1), k_pages.extent(2), "k_pages");
  if (k_pages.extent(0) > std::numeric_limits<int>::max() || k_pages.extent(1) == 0) {
    fail(ErrorCode::invalid_argument, "k_pages has shape ", *k_pages.shape,
         ", but needs fewer than 2^31 pages, of one token at least");
  }

  const int step = k_pages.dtype == DType::e4m3 ? 2 * kHeadDimStep : kHeadDimStep;
  const int widest = is_latent(k_pages, v_pages) ? kLargestLatentDim : kLargestHeadDim;
  for (const Argument* pool : {&k_pages, &v_pages}) {
    if (const std::int64_t d = pool->extent(3); d == 0 || d > widest || d % step != 0) {
      fail(ErrorCode::invalid_argument, pool->name, " has a head dimension of ", d,
           ", but it must be a multiple of ", step, " up to ", kLargestHeadDim, ", or up to ",
           kLargestLatentDim, " if v_pages is a view of the first columns of k_pages");
    }
  }
}

/// Returns the batch.
std::int64_t check_sequences(const Arguments& args) {
  const Argument& table = args["page_table"];
  if (table.rank() != 2) {
    fail(ErrorCode::invalid_argument, "page_table has shape ", *table.shape,
         ", but needs [batch, pages of a sequence]");
  }
  if (table.extent(1) > kMaxTokens / args["k_pages"].extent(1)) {
    fail(ErrorCode::invalid_argument, "page_table has ", table.extent(1), " pages of ",
         args["k_pages"].extent(1), " for each sequence, but a length is at most 2^29");
  }
  const std::int64_t batch = table.extent(0);
  check_shape(args["key_lengths"], {batch}, "one for each row of page_table");
  if (const Argument& offsets = args["query_offsets"]) {
    check_shape(offsets, {batch + 1}, "one more than the rows of page_table");
  } else if (args["q"].extent(0) != batch) {
    fail(ErrorCode::invalid_argument, "q has ", args["q"].extent(0), " tokens and page_table ",
         batch, " rows, but without query_offsets each sequence has one token");
  }
  return batch;
}

HeadTensor pool_of(const Argument& pool) {
  if (!pool.has_elements()) return {};
  const HeadTensor rows{const_cast<void*>(pool.data), stride_of(pool, 0), stride_of(pool, 2),
                        stride_of(pool, 1), stride_of(pool, 3)};
  if (pool.device.kind == DeviceKind::cuda && !has_packed_rows(rows, pool.dtype, pool.extent(3))) {
    fail(ErrorCode::invalid_argument, pool.name, " has strides ", *pool.strides,
         ", but a GPU reads pages in place, so no stride may be negative, and each row must be "
         "contiguous and start at a multiple of 16 bytes");
  }
  return rows;
}

double scale_of(const Arguments& args, const char* name, double scale) {
  using Limits = std::numeric_limits<float>;
  if (std::isnan(scale) || scale < Limits::min() || scale > Limits::max())
    fail(ErrorCode::invalid_argument, name, " is ", scale, ", but must be positive and finite");
  if (scale != 1 && args["k_pages"].dtype != DType::e4m3)
    fail(ErrorCode::invalid_argument, name, " is ", scale, ", but the pages are not of e4m3");
  return scale;
}

void check_offsets(const Argument& offsets, std::int64_t tokens) {
  int least = 0;
  for (std::int64_t i = 0; i < offsets.extent(0); ++i) {
    const int offset = static_cast<const int*>(offsets.data)[i * stride_of(offsets, 0)];
    if (offset < least || offset > tokens) {
      fail(ErrorCode::invalid_argument, "query_offsets[", i, "] is ", offset,
           ", but the offsets must not fall, and must be from 0 to the ", tokens, " tokens of q");
    }
    least = offset;
  }
}

/// Only the entries that some query reads have to be pages.
void check_page_numbers(const kernels::AttentionArguments& call) {
  const kernels::PageTable& table = call.page_table;
  const auto read = [](kernels::SequenceNumbers numbers, std::int64_t at) -> std::int64_t {
    return numbers.data[at * numbers.stride];
  };
  const kernels::SequenceNumbers offsets = call.queries.offsets;
  for (std::int64_t sequence = 0; sequence < call.batch; ++sequence) {
    const std::int64_t keys = read(call.keys.lengths, sequence);
    if (keys < 0 || keys > call.keys.extent) {
      fail(ErrorCode::invalid_argument, "key_lengths[", sequence, "] is ", keys,
           ", but page_table has room for 0 to ", call.keys.extent);
    }
    const std::int64_t queries =
        offsets.data == nullptr ? 1 : read(offsets, sequence + 1) - read(offsets, sequence);
    if (queries <= 0) continue;
    const std::int64_t first = std::max<std::int64_t>(keys - queries - call.left, 0);
    for (std::int64_t entry = first / table.page_size; entry * table.page_size < keys; ++entry) {
      const int page = table.pages[sequence * table.batch_stride + entry * table.stride];
      if (page < 0 || page >= table.pool_pages) {
        fail(ErrorCode::invalid_argument, "page_table[", sequence, ", ", entry, "] is ", page,
             ", but the pool has ", table.pool_pages, " pages");
      }
    }
  }
}

void run(const Call& call) {
  const AttentionCall described = describe_paged(call);
  if (call.stream().device().kind == DeviceKind::cpu) {
    const Arguments args(call);
    if (args.has("query_offsets") && call.writes())
      check_offsets(args["query_offsets"], args["q"].extent(0));
    check_page_numbers(described.arguments);
  }
  if (call.writes()) execute(call.stream(), kPagedAttention.erase(described.problem), &described);
}

}  // namespace

AttentionCall describe_paged(const Call& given) {
  const Arguments args(given);
  const Argument& q = args["q"];
  const Argument& k_pages = args["k_pages"];
  const Argument& v_pages = args["v_pages"];
  const Argument& table = args["page_table"];
  const Argument& offsets = args["query_offsets"];
  check_pools(args);
  check_out(args["out"], q, v_pages);
  check_lse(args["lse"], q, args.has("score_mod"));

  AttentionCall call{};
  AttentionProblem& problem = call.problem;
  kernels::AttentionArguments& arguments = call.arguments;
  arguments.batch = check_sequences(args);
  check_batch_fits_int(call);
  arguments.q = rows_of(q, problem);
  arguments.out = rows_of(args["out"], problem);
  arguments.lse = numbers_of(args["lse"], args.has("score_mod"));
  arguments.k = pool_of(k_pages);
  arguments.v = pool_of(v_pages);
  if (!offsets) {
    for (HeadTensor* tensor : {&arguments.q, &arguments.out, &arguments.lse})
      tensor->batch_stride = std::exchange(tensor->token_stride, 0);
  }

  const auto page_size = static_cast<int>(k_pages.extent(1));
  const int tokens = offsets ? static_cast<int>(q.extent(0)) : 1;
  const int room = static_cast<int>(table.extent(1)) * page_size;
  arguments.queries = {tokens, std::min(tokens, kMaxTokens), sequence_numbers_of(offsets), {}};
  arguments.keys = {room, room, {}, sequence_numbers_of(args["key_lengths"])};
  arguments.page_table = {
      static_cast<const int*>(table.data), stride_of(table, 0), stride_of(table, 1),
      static_cast<int>(k_pages.extent(0)), page_size,           kernels::Reciprocal::of(page_size)};
  describe_extents(q, k_pages.extent(2), v_pages.extent(3), call);
  problem.page_run = std::min(page_size & -page_size, kLargestPageRun);
  problem.fp8 = k_pages.dtype == DType::e4m3;
  problem.latent = is_latent(k_pages, v_pages);
  problem.lengths = offsets ? Lengths::packed : Lengths::key_lengths;
  problem.batch_invariant = args.get<bool>("batch_invariant");

  if (args.has("score_mod")) describe_functions(given, Arguments::slot("score_mod"), {}, call);
  describe_band(args.get<std::int64_t>("window_left"), args.get<std::int64_t>("window_right"),
                args.get<bool>("causal"), call);
  const double k_scale = scale_of(args, "k_scale", args.get<double>("k_scale"));
  // Latent values are the keys' own bytes.
  const double v_scale = args.find<double>("v_scale").value_or(problem.latent ? k_scale : 1);
  describe_scores({args.find<double>("scale"), k_scale, args.get<double>("softcap"),
                   args["alibi_slopes"], args["sinks"]},
                  call);
  arguments.out_scale = static_cast<float>(scale_of(args, "v_scale", v_scale));
  call.fills_unused = offsets && args.get<bool>("fill_unused");
  return call;
}

constexpr Schema kPagedAttentionSchema{"paged_attention", kSingleOrHalf, kParameters, run};

}  // namespace structjit::ops::attention
