#pragma once

#include "scan/associative/combiner.hpp"
#include "scan/cuda/fragment.hpp"

namespace structjit::kernels {

/// The exclusive scan of the runs that a unit's threads hold, tile after tile. It has no identity,
/// so each call says how many runs exist, and no others are joined. If `kIsWhole` they all do, in
/// every unit. Every thread of the block must make each call.
template <class Config>
class BlockPrefix {
  using Tile = Tiling<Config>;
  using Math = Combiner<Config>;
  using Run = typename Math::Run;

  static constexpr int kChunks = Config::kChunks;
  static constexpr int kLanes = Tile::kLanes;
  static constexpr int kWarps = Tile::kWarps;

 public:
  explicit BlockPrefix(const Math& math) : math_(math) {}

  bool is_empty() const { return is_empty_; }
  /// All the runs so far.
  const Run& total() const { return total_; }

  /// Takes a run from each of the first `held` threads, and returns all that came before it.
  template <bool kIsWhole>
  Run scan_threads(const Run& own, int held) {
    const int held_in_warp = held - Tile::warp() * kLanes;
    const Run through = scan_lanes<kIsWhole, kLanes>(own, held_in_warp);
    const bool has_earlier_warps = !is_empty_ || Tile::warp() > 0;
    const Run earlier_warps = scan_warps<kIsWhole>(through, (held + kLanes - 1) / kLanes);
    is_empty_ = false;
    Run before = Tile::from_earlier_lane(through, 1);
    if (Tile::lane() == 0) {
      before = earlier_warps;
    } else if (has_earlier_warps && (kIsWhole || Tile::lane() < held_in_warp)) {
      before = math_.join(earlier_warps, before);
    }
    return before;
  }

  /// The same for the first `held` chunks of a tile, in place. It is a raking scan: the runs change
  /// hands so that each thread has consecutive ones, and then one scan of the lanes serves them
  /// all.
  template <bool kIsWhole>
  void scan_chunks(Run (&runs)[kChunks], int held) {
    if constexpr (kChunks == 1) {
      runs[0] = scan_threads<kIsWhole>(runs[0], held);
    } else {
      Run* const slots = raking_slots();
      Run* const raked = slots + Tile::lane() * kChunks;
#pragma unroll
      for (int i = 0; i < kChunks; ++i) slots[i * kLanes + Tile::lane()] = runs[i];
      __syncwarp();

      const int own_held =
          kIsWhole ? kChunks : held - static_cast<int>(Tile::time_thread()) * kChunks;
#pragma unroll
      for (int i = 0; i < kChunks; ++i) runs[i] = raked[i];
      Run own = runs[0];
#pragma unroll
      for (int i = 1; i < kChunks; ++i) {
        if (i < own_held) own = math_.join(own, runs[i]);
      }
      const bool is_first = is_empty_ && Tile::time_thread() == 0;
      Run before = scan_threads<kIsWhole>(own, (held + kChunks - 1) / kChunks);
#pragma unroll
      for (int i = 0; i < kChunks; ++i) {
        raked[i] = before;
        if (i == 0 && is_first) {
          before = runs[0];
        } else if (i + 1 < kChunks && i + 1 < own_held) {
          before = math_.join(before, runs[i]);
        }
      }

      __syncwarp();
#pragma unroll
      for (int i = 0; i < kChunks; ++i) runs[i] = slots[i * kLanes + Tile::lane()];
    }
  }

 private:
  static Run* raking_slots() {
    struct alignas(16) Warp {
      Run runs[kLanes * kChunks];
    };
    __shared__ Warp all[Tile::kUnits][kWarps];
    return all[Tile::unit()][Tile::warp()].runs;
  }

  /// There are two buffers, since a warp may start the next scan while another reads this one's.
  Run& run_of(int warp) const {
    __shared__ Run posted[2][kWarps][Tile::kUnits];
    return posted[buffer_][warp][Tile::unit()];
  }

  /// Kogge-Stone, inclusive, over the first `kCount` lanes. Those from `held` on get the total.
  template <bool kIsWhole, int kCount>
  Run scan_lanes(Run run, int held) const {
    const int lane = Tile::lane();
#pragma unroll
    for (int distance = 1; distance < kCount; distance *= 2) {
      const Run earlier = Tile::from_earlier_lane(run, distance);
      if constexpr (kIsWhole) {
        // Every lane has a real run, and a selection costs less than a branch.
        const Run joined = math_.join(earlier, run);
        if (lane >= distance) run = joined;
      } else if (lane >= distance && lane < kCount) {
        // `run` covers the `distance` lanes that end in this one.
        run = lane - distance + 1 < held ? math_.join(earlier, run) : earlier;
      }
    }
    return run;
  }

  /// Adds the first `held` warps to the total, and returns what it was before this thread's warp.
  template <bool kIsWhole>
  Run scan_warps(const Run& through, int held) {
    const auto after_total = [&](const Run& run) {
      return is_empty_ || (!kIsWhole && held == 0) ? run : math_.join(total_, run);
    };
    Run before = total_;
    if constexpr (kWarps == 1) {
      total_ = after_total(Tile::from_lane(through, kLanes - 1));
    } else {
      buffer_ ^= 1;
      if (Tile::lane() == kLanes - 1) run_of(Tile::warp()) = through;
      __syncthreads();
      if constexpr (kWarps <= kLanes) {
        Run warps = scan_lanes<kIsWhole, kWarps>(run_of(Tile::lane() % kWarps), held);
        if (kIsWhole || Tile::lane() < kWarps) warps = after_total(warps);
        const Run earlier = Tile::from_lane(warps, largest(Tile::warp() - 1, 0));
        if (Tile::warp() > 0) before = earlier;
        total_ = Tile::from_lane(warps, kWarps - 1);
      } else {
        total_ = after_total(run_of(0));
#pragma unroll
        for (int warp = 1; warp < kWarps; ++warp) {
          if (warp == Tile::warp()) before = total_;
          if (kIsWhole || warp < held) total_ = math_.join(total_, run_of(warp));
        }
      }
    }
    return before;
  }

  const Math& math_;
  Run total_{};
  bool is_empty_ = true;
  int buffer_ = 0;
};

}  // namespace structjit::kernels
