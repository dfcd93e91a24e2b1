#pragma once

#include "attention/tile.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/ptx/warp.hpp"

namespace structjit::kernels {

/// One block fills the WorkLists of a paged call, and a thread takes a sequence. The order of the
/// items varies from run to run, but no result depends on it.
template <class Config>
class AttentionSchedule {
 public:
  using Arguments = ScheduleArguments;
  static constexpr int kThreads = Arguments::kThreads;

  static void run(const Arguments& arguments) {
    __shared__ Counts counts[2];
    __shared__ u32 merges;
    if (threadIdx.x < 2) counts[threadIdx.x] = {};
    if (threadIdx.x == 0) merges = 0;
    const Sequence first(arguments, threadIdx.x);
    const auto for_each_sequence = [&](const auto& visit) {
      for (i64 number = threadIdx.x; number < arguments.attention.batch; number += kThreads)
        visit(number < kThreads ? first : Sequence(arguments, number));
    };
    __syncthreads();
    for_each_sequence([&](const Sequence& sequence) {
      atomicAdd(&counts[sequence.queue].work, u64(sequence.tiles) * sequence.keys);
    });
    __syncthreads();
    for_each_sequence([&](const Sequence& sequence) {
      const Split split = split_of(arguments, sequence, counts[sequence.queue]);
      list(arguments.queues[sequence.queue].tiles, counts[sequence.queue].items, sequence.number,
           sequence.tiles, split, split.parts);
      if (split.parts > 1)
        list(arguments.merges, merges, sequence.number, sequence.queries, split, 1);
    });
    __syncthreads();
    if (threadIdx.x < 2) close(arguments.queues[threadIdx.x].tiles, counts[threadIdx.x].items);
    if (threadIdx.x == 2) close(arguments.merges, merges);
  }

 private:
  struct Counts {
    u64 work;  ///< The keys of all the tiles.
    u64 split_items;
    u32 items;
  };

  struct Sequence {
    int number;
    int queries;
    int queue;
    int tiles;
    Interval seen;
    int keys;  ///< The most that a tile meets.

    Sequence(const Arguments& arguments, i64 own) : number(static_cast<int>(own)) {
      const AttentionArguments& call = arguments.attention;
      if (own >= call.batch) return;
      queries = SequenceTokens(call.queries, own).length;
      queue = queries > arguments.most_short_queries;
      const int tile_tokens = arguments.queues[queue].tile_tokens;
      tiles = (queries + tile_tokens - 1) / tile_tokens;
      const Band band{queries, SequenceTokens(call.keys, own).length, call.left, call.right, 0, 0};
      seen = band.seen_by_any({0, queries});
      keys = clamp(seen.end - seen.begin, 0, call.left + call.right + tile_tokens);
    }
  };

  static Split split_of(const Arguments& arguments, const Sequence& sequence, Counts& counts) {
    const Arguments::Queue& queue = arguments.queues[sequence.queue];
    // Rounding the share up and the parts down keeps the splits within `wanted_items`.
    const u64 share = largest<u64>((counts.work + queue.wanted_items - 1) / queue.wanted_items,
                                   Arguments::kLeastKeysInSplit);
    int parts = share > sequence.keys
                    ? 1
                    : smallest(sequence.keys / static_cast<int>(share), Arguments::kMostSplits);
    if (Config::kInvariant && parts > 1)
      parts = (sequence.seen.end - 1) / kSegmentKeys - sequence.seen.begin / kSegmentKeys + 1;
    if (parts == 1) return {0, 1, 0};
    // Only segments can outgrow the room, and then splitting changes no bit.
    const u64 items = u64(sequence.tiles) * parts;
    const u64 first = atomicAdd(&counts.split_items, items);
    if (first + items > queue.split_items) return {0, 1, 0};
    return {0, parts, queue.first_slot + static_cast<int>(first) * queue.tile_tokens};
  }

  /// The last tiles meet the most keys, so they go first. Only offsets that run backward overflow.
  static void list(const WorkList& work, u32& count, int sequence, int tiles, Split split,
                   int parts) {
    u32 place = atomicAdd(&count, tiles * parts);
    for (int tile = tiles - 1; tile >= 0 && place < work.capacity; --tile) {
      for (split.part = 0; split.part < parts && place < work.capacity; ++split.part)
        work.items[place++] = {sequence, tile, split};
    }
  }

  static void close(const WorkList& work, u32 count) {
    if (work.count == nullptr) return;
    work.count[0] = smallest<u32>(count, work.capacity);
    work.count[1] = 0;
  }
};

}  // namespace structjit::kernels
