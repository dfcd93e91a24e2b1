#include "runtime/ops/attention/cuda/splits.hpp"

#include <algorithm>
#include <limits>

#include "core/arithmetic.hpp"

namespace structjit::ops::attention {
namespace {

using kernels::AttentionArguments;
using kernels::kSegmentKeys;
using kernels::ScheduleArguments;

/// With more queries than this, a sequence is better off in tiles of one head.
constexpr std::int64_t kMostShortQueries = 16;
/// Segments are as long whatever the device wants, so there may be this many times more of them.
constexpr std::int64_t kSpareSegments = 4;

std::int64_t count_splits(const AttentionProblem& bucket, std::int64_t blocks,
                          const AttentionArguments& call) {
  constexpr std::int64_t kLeastKeys = 128;
  const std::int64_t wanted = blocks / std::max<std::int64_t>(call.order.blocks(), 1);
  const std::int64_t window = std::int64_t{call.left} + call.right + 1;
  if (!bucket.batch_invariant) {
    return std::min({wanted, std::min<std::int64_t>(call.keys.longest, window) / kLeastKeys,
                     std::int64_t{ScheduleArguments::kMostSplits}});
  }
  // There must be a split for every segment, and a packed batch's lengths are only hints.
  const std::int64_t segments = std::min(ceil_div(call.keys.longest, kSegmentKeys),
                                         ceil_div(window + call.order.tokens, kSegmentKeys) + 1);
  return bucket.lengths != Lengths::packed && wanted > 1 && segments <= kSpareSegments * wanted
             ? segments
             : 1;
}

kernels::WorkList work_list(std::int64_t capacity, Launcher& launcher) {
  capacity = std::min<std::int64_t>(capacity, std::numeric_limits<int>::max());
  return {static_cast<kernels::WorkItem*>(
              launcher.scratch(capacity * std::int64_t{sizeof(kernels::WorkItem)})),
          static_cast<kernels::u32*>(launcher.scratch(2 * sizeof(kernels::u32))),
          static_cast<int>(capacity)};
}

}  // namespace

void split_keys(const AttentionProblem& bucket, std::int64_t blocks, AttentionArguments& arguments,
                Launcher& launcher) {
  const std::int64_t splits = count_splits(bucket, blocks, arguments);
  if (splits <= 1) return;
  const auto floats = [&](std::int64_t count) {
    return scratch_rows(launcher, arguments.batch, arguments.heads, arguments.queries, count,
                        sizeof(float));
  };
  arguments.splits = arguments.order.splits = static_cast<int>(splits);
  arguments.split_out = floats(splits * bucket.value_dim());
  arguments.split_lse = floats(bucket.has_remainders() ? 2 * splits : splits);
  arguments.split_lse.stride = splits;
}

int count_replicas(const AttentionArguments& arguments, std::int64_t resident_blocks) {
  // With fewer, the sum would cost as much as is saved.
  constexpr std::int64_t kLeastQueries = 512;
  const std::int64_t tiles = arguments.order.blocks();
  const int group = arguments.group;
  int replicas = 1;
  for (int more = 2; more <= group && tiles * replicas < 2 * resident_blocks; ++more) {
    if (std::int64_t{group} / more * arguments.queries.longest < kLeastQueries) break;
    if (group % more == 0) replicas = more;
  }
  return replicas;
}

Schedule::Schedule(const AttentionProblem& bucket, const AttentionArguments& call,
                   const Consumer& of_short, const std::optional<Consumer>& of_long,
                   Launcher& launcher)
    : arguments_{
          .attention = call, .queues = {}, .most_short_queries = kMostShortQueries, .merges = {}} {
  const std::int64_t batch = call.batch;
  const std::int64_t tokens = of_long ? call.queries.extent : batch;
  const std::int64_t most_parts = call.keys.extent / ScheduleArguments::kLeastKeysInSplit;
  std::int64_t slots = 0;
  // The grid has room for `usual_tiles`, and the list for `most_tiles`.
  const auto add_queue = [&](std::size_t queue, const Consumer& consumer, std::int64_t usual_tiles,
                             std::int64_t most_tiles, std::int64_t spare) {
    kernels::TileOrder& order = orders_.at(queue);
    const std::int64_t wanted = std::max<std::int64_t>(consumer.blocks / order.sequence_stacks, 1);
    const std::int64_t splits =
        most_parts < 2 ? 0 : std::min(spare * wanted, most_tiles * most_parts);
    arguments_.queues[queue] = {work_list(most_tiles + splits, launcher), order.tokens,
                                static_cast<int>(wanted), static_cast<int>(splits),
                                static_cast<int>(slots)};
    slots += splits * order.tokens;
    order.tiles = 1;
    order.stacks = (usual_tiles + std::min(wanted, splits)) * order.sequence_stacks;
  };

  AttentionArguments decodes = call;
  decodes.queries.longest = 1;
  orders_[0] = order_queries(bucket, decodes, of_short.limits);
  if (!of_long) orders_[0].tokens = 1;
  add_queue(0, of_short, std::min(tokens, batch),
            std::min(tokens, batch * ceil_div(kMostShortQueries, orders_[0].tokens)),
            bucket.batch_invariant ? kSpareSegments : 1);
  if (of_long) {
    orders_[1] = order_queries(bucket, call, of_long->limits);
    const std::int64_t sequences = std::min(batch, tokens / (kMostShortQueries + 1));
    const std::int64_t full = sequences == 0 ? 0 : tokens / orders_[1].tokens;
    add_queue(1, *of_long, full + std::min<std::int64_t>(sequences, 1), full + sequences, 1);
  }
  arguments_.merges = work_list(slots / 2, launcher);

  const kernels::TokenAxis all{static_cast<int>(slots), 0, {}, {}};
  AttentionArguments& own = arguments_.attention;
  own.split_out = scratch_rows(launcher, 1, call.heads, all, bucket.value_dim(), sizeof(float));
  own.split_lse =
      scratch_rows(launcher, bucket.has_remainders() ? 2 : 1, call.heads, all, 1, sizeof(float));
  own.split_lse.stride = own.split_lse.batch_stride;
}

AttentionArguments Schedule::for_queue(std::size_t queue) const {
  AttentionArguments arguments = arguments_.attention;
  arguments.order = orders_.at(queue);
  arguments.work = arguments_.queues[queue].tiles;
  return arguments;
}

AttentionArguments Schedule::for_merge() const {
  AttentionArguments arguments = arguments_.attention;
  arguments.work = arguments_.merges;
  return arguments;
}

}  // namespace structjit::ops::attention
