#pragma once

#include "block_sparse/epilogue.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/cuda/pack.hpp"
#include "kit/ptx/warp.hpp"

namespace structjit::kernels {

/// The row route. A team of lanes makes one slab of one row of the result: kColumnLanes of them lie
/// across the slab, and kEntryLanes share out the row's entries.
///
/// If `kQueued`, the team is a warp. It first gathers entries into shared memory, and drops the
/// zeros of any tile larger than 1 on the way. If `kSharesRows`, the warps of a block can also
/// share out one long row, which saves the launch that merges pieces.
template <class Config>
class ByRows {
  using Data = typename Config::Data;
  static constexpr int kTile = Config::kTile;
  static constexpr int kWidth = Config::kWidth;
  static constexpr int kColumnLanes = Config::kColumnLanes;
  static constexpr int kEntryLanes = Config::kEntryLanes;
  static constexpr int kTeam = kColumnLanes * kEntryLanes;
  static constexpr int kInFlight = Config::kInFlight;
  static constexpr int kTeams = Config::kThreads / kTeam;
  static constexpr bool kSharesRows = Config::kSharesRows;
  static_assert(!kSharesRows || (Config::kQueued && kTile == 1));
  static_assert(Config::kQueued ? kTeam == kWarpThreads : kTile == 1);

 public:
  using Arguments = ArgumentsOf<Config, SpmmArguments>;
  static constexpr int kThreads = Config::kThreads;
  /// Left to itself, the compiler saves registers by starting the loads one at a time.
  static constexpr int kOccupancy = (kInFlight > 4 ? 768 : 1024) / kThreads;

  static void run(const Arguments& arguments) {
    const u32 shared = kSharesRows ? arguments.block_runs : 0;
    const u32 lines = u32(arguments.runs.count) * kTile;
    const u32 blocks_in_slab = shared + (lines - shared + kTeams - 1) / kTeams;
    const u32 slab = blockIdx.x < blocks_in_slab ? 0 : blockIdx.x / blocks_in_slab;
    const u32 block = blockIdx.x - slab * blocks_in_slab;
    const bool is_shared = kSharesRows && static_cast<int>(block) < arguments.block_runs;
    const int own = threadIdx.x / kTeam;
    const u32 line = is_shared ? block : shared + (block - shared) * kTeams + own;
    const int column = (slab * kColumnLanes + threadIdx.x % kColumnLanes) * kWidth;
    const int index = line / kTile;
    Run run = line < lines ? arguments.runs[index] : Run{};
    if (is_shared) {
      const int share = (run.count + kTeams - 1) / kTeams;
      run.first += own * share;
      run.count = smallest(share, run.count - own * share);
    }

    ByRows team(arguments, column);
    if constexpr (Config::kQueued) {
      team.add_through_queue(run, line % kTile);
    } else {
      team.add(run.count, [&](int k) {
        const Link link = arguments.links[run.first + k];
        return Entry{link.column, widen(team.values()[link.slot])};
      });
    }
    team.combine();
    if constexpr (kSharesRows) {
      if (is_shared) team.combine_warps();
      if (is_shared && own > 0) return;
    }

    const int row = run.row * kTile + line % kTile;
    if (line >= lines || row >= arguments.c.rows || !team.inside_ || entry_lane() != 0) return;
    if (index < arguments.runs.piece_count) {
      store<float>(arguments.partials, line, column, [&](int i) { return team.sums_[i]; });
    } else {
      store<Data>(arguments.c, row, column, [&](int i) {
        const float value = finish<Config>(team.sums_[i], arguments.bias, row, column + i);
        if constexpr (kHasEpilogue<Config>)
          return apply_epilogue<Config>(arguments, value, row, column + i);
        return value;
      });
    }
  }

 private:
  struct alignas(8) Entry {
    int column;
    float value;
  };

  ByRows(const Arguments& arguments, int column)
      : arguments_(arguments),
        inside_(column < arguments.b.columns),
        dense_(static_cast<const Data*>(arguments.b.data) + (inside_ ? column : 0)) {}

  static int entry_lane() { return threadIdx.x % kTeam / kColumnLanes; }
  const Data* values() const { return static_cast<const Data*>(arguments_.values); }

  /// Adds this lane's next kInFlight entries, or if not `kAll` those of them below `count`.
  template <bool kAll, class EntryAt>
  void add_batch(int first, int count, const EntryAt& entry_at) {
    Entry entries[kInFlight];
    Pack<Data, kWidth> packs[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int k = first + i * kEntryLanes;
      entries[i] = kAll || k < count ? entry_at(k) : Entry{};
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const Data* row = dense_ + static_cast<u32>(entries[i].column) * arguments_.b.row_stride;
      if (kAll || first + i * kEntryLanes < count) packs[i].load(row);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
#pragma unroll
      for (int j = 0; j < kWidth; ++j) {
        sums_[j] = fmaf(entries[i].value, widen(packs[i].get(j)), sums_[j]);
      }
    }
  }

  template <class EntryAt>
  void add(int count, const EntryAt& entry_at) {
    constexpr int kBatch = kEntryLanes * kInFlight;
    int done = 0;
#pragma unroll 1
    for (; done + kBatch <= count; done += kBatch) {
      add_batch<true>(done + entry_lane(), count, entry_at);
    }
    if (done < count) add_batch<false>(done + entry_lane(), count, entry_at);
  }

  /// Adjacent elements of one row of a tile.
  template <int kCount>
  Pack<Data, kCount> elements_of(int slot, int row, int column) const {
    const Data* tile = values() + i64{slot} * kTile * kTile;
    Pack<Data, kCount> pack;
    if constexpr (Config::kTransposed) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) pack.set(i, tile[(column + i) * kTile + row]);
    } else {
      pack.load(tile + row * kTile + column);
    }
    return pack;
  }

  static constexpr int kAdjacent = smallest(kTile, 4);
  static constexpr int kRounds = 2;
  static constexpr int kCapacity = kRounds * kWarpThreads * kAdjacent;

  /// Queues the entries among kCapacity positions of a row, from `first` on. Returns how many.
  int gather(Entry* queue, const Run& run, int row, int first) const {
    const u32 lane = threadIdx.x % kWarpThreads;
    const auto inner = static_cast<int>(arguments_.b.rows);
    int columns[kRounds];
    Pack<Data, kAdjacent> packs[kRounds];
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const u32 position = first + (round * kWarpThreads + lane) * kAdjacent;
      columns[round] = inner;
      if (position >= run.count * kTile) continue;
      const Link link = arguments_.links[run.first + position / kTile];
      columns[round] = link.column * kTile + position % kTile;
      packs[round] = elements_of<kAdjacent>(link.slot, row, position % kTile);
    }
    int count = kTile == 1 ? smallest(run.count - first, kCapacity) : 0;
#pragma unroll
    for (int i = 0; i < kRounds * kAdjacent; ++i) {
      const Entry entry{columns[i / kAdjacent] + i % kAdjacent,
                        widen(packs[i / kAdjacent].get(i % kAdjacent))};
      if constexpr (kTile == 1) {
        queue[i * kWarpThreads + lane] = entry;
      } else {
        const bool kept = entry.column < inner && entry.value != 0;
        const u32 keepers = __ballot_sync(kWholeWarp, kept);
        if (kept) queue[count + __popc(keepers & ((1U << lane) - 1))] = entry;
        count += __popc(keepers);
      }
    }
    return count;
  }

  void add_through_queue(const Run& run, int row) {
    __shared__ __align__(16) Entry queues[kThreads / kWarpThreads][kCapacity];
    Entry* queue = queues[threadIdx.x / kWarpThreads];
#pragma unroll 1
    for (int first = 0; first < run.count * kTile; first += kCapacity) {
      const int count = gather(queue, run, row, first);
      __syncwarp();
      add(count, [&](int k) { return queue[k]; });
      __syncwarp();
    }
  }

  void combine() {
#pragma unroll
    for (int distance = kColumnLanes; distance < kTeam; distance *= 2) {
#pragma unroll
      for (float& sum : sums_) sum += shuffle_xor(sum, distance);
    }
  }

  /// Adds the other warps' sums to the first's, in order.
  void combine_warps() {
    __shared__ float others[kTeams - 1][kWidth][kColumnLanes];
    const int warp = threadIdx.x / kWarpThreads;
    const int lane = threadIdx.x % kColumnLanes;
#pragma unroll
    for (int j = 0; j < kWidth; ++j) {
      if (warp > 0 && entry_lane() == 0) others[warp - 1][j][lane] = sums_[j];
    }
    __syncthreads();
    if (warp > 0) return;
#pragma unroll
    for (int i = 0; i < (kTeams - 1) * kWidth; ++i)
      sums_[i % kWidth] += others[i / kWidth][i % kWidth][lane];
  }

  template <class T, class ValueAt>
  static void store(const Matrix& matrix, i64 row, int column, const ValueAt& value_at) {
    Pack<T, kWidth> pack;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) pack.set(i, narrow<T>(value_at(i)));
    pack.store(static_cast<T*>(matrix.data) + row * matrix.row_stride + column);
  }

  const Arguments& arguments_;
  bool inside_;
  const Data* dense_;
  float sums_[kWidth] = {};
};

}  // namespace structjit::kernels
