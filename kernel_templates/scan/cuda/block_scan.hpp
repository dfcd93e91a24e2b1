#pragma once

#include "kit/scan/mailbox.hpp"
#include "scan/cuda/fragment.hpp"
#include "scan/recurrence.hpp"

namespace structjit::kernels {

/// Joins the runs that a unit's threads hold: by shuffles within a warp, and through shared memory
/// between warps. Every thread of the block must make each call.
template <class Config, int kChunks>
class BlockScan {
  using Tile = Tiling<Config>;
  using Math = Recurrence<Config, Config::kWidth>;
  using Value = typename Math::Value;
  using Run = typename Math::Run;
  using Guard = typename Math::Guard;

 public:
  /// Two scans in a row need different storage, since a warp may start one while another warp is
  /// still reading the last.
  struct Storage {
    Run warp_runs[Tile::kWarps][Tile::kWarps > 1 ? Tile::kUnits : 1];
  };

  /// `guard` has watched the steps inside `runs`.
  BlockScan(Storage& storage, const Run (&runs)[kChunks], Guard guard) : storage_(storage) {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      guard.watch_run(runs[chunk]);
      through_lane_[chunk] = scan_lanes(runs[chunk], guard);
      is_faint_ |= Guard::is_faint(through_lane_[chunk]);
    }
    if (Tile::kWarps > 1 || Config::kSplit) {
      warp_run_ = join<kChunks>([&](int chunk) { return through_lane_[chunk]; }, guard);
    }
    if (Tile::kWarps > 1 && Tile::lane() == Tile::kLanes - 1) {
      storage_.warp_runs[Tile::warp()][Tile::unit()] = warp_run_;
    }
    // One vote serves ordinary data, which neither trips the guard nor has a large state.
    if (Tile::vote(guard.tripped() || guard.saw_large_state())) {
      has_large_state_ = true;
      safe_ = !Tile::vote(guard.tripped() || is_faint());
    }
  }

  /// The same in all threads.
  bool has_large_state() const { return has_large_state_; }

  /// See Guard::is_faint. It holds for this thread alone.
  bool is_faint() const { return is_faint_; }

  /// The same in all threads. If it is false, the results below must not be used.
  bool safe() const { return safe_; }

  /// All the steps as one run, or Run::unsafe(). Only the unit's last thread may ask.
  Run whole() const {
    Guard guard;
    const Run run = Tile::kWarps == 1
                        ? warp_run_
                        : join<Tile::kWarps>([&](int warp) { return run_of(warp); }, guard);
    return safe_ && !guard.tripped() ? run : Run::unsafe();
  }

  /// From the state before the first step, finds that before each of this thread's chunks, and
  /// returns that after the last step.
  Value distribute(Value state, Value (&starts)[kChunks]) const {
    Value in_warp = state;
    if constexpr (Tile::kWarps > 1) {
#pragma unroll
      for (int warp = 0; warp < Tile::kWarps; ++warp) {
        if (warp == Tile::warp()) in_warp = state;
        state = run_of(warp).apply(state);
      }
    }
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const Value after = through_lane_[chunk].apply(in_warp);
      const Value before = Tile::from_earlier_lane(after, 1);
      starts[chunk] = Tile::lane() == 0 ? in_warp : before;
      if (Tile::kWarps == 1 || chunk + 1 < kChunks) {
        in_warp = Tile::from_lane(after, Tile::kLanes - 1);
      }
    }
    return Tile::kWarps > 1 ? state : in_warp;
  }

  /// As distribute, but hands the state from thread to thread, so the arithmetic is a plain loop's.
  /// `advance(chunk, state)` takes this thread's steps.
  template <class Advance>
  Value distribute_serially(Value state, Value (&starts)[kChunks], const Advance& advance) const {
#pragma unroll 1
    for (int warp = 0; warp < Tile::kWarps; ++warp) {
      if (warp == Tile::warp()) state = hand_through_warp(state, starts, advance);
      if constexpr (Tile::kWarps > 1) {
        Value& handed = storage_.warp_runs[warp][Tile::unit()].offset;
        if (warp == Tile::warp() && Tile::lane() == Tile::kLanes - 1) handed = state;
        __syncthreads();
        state = handed;
      }
    }
    return state;
  }

 private:
  const Run& run_of(int warp) const { return storage_.warp_runs[warp][Tile::unit()]; }

  static Run scan_lanes(Run run, Guard& guard) {
#pragma unroll
    for (int distance = 1; distance < Tile::kLanes; distance *= 2) {
      const Run earlier = Tile::from_earlier_lane(run, distance);
      run = (Tile::lane() >= distance ? earlier : Run::empty()).then(run);
      guard.watch_gain(run.gain.rounded);
    }
    return run;
  }

  template <int kCount, class RunAt>
  static Run join(const RunAt& run_at, Guard& guard) {
    guard.start_new_run();
    Run joined;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const Run next = run_at(i);
      if (kCount > 1) guard.watch_next_gain(next.gain.rounded);
      joined = i == 0 ? next : joined.then(next);
    }
    return joined;
  }

  template <class Advance>
  static Value hand_through_warp(Value state, Value (&starts)[kChunks], const Advance& advance) {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
#pragma unroll 1
      for (int lane = 0; lane < Tile::kLanes; ++lane) {
        if (lane == Tile::lane()) starts[chunk] = state;
        state = Tile::from_lane(advance(chunk, state), lane);
      }
    }
    return state;
  }

  Storage& storage_;
  Run through_lane_[kChunks];  ///< From the chunk's first lane to the end of this one.
  Run warp_run_;               ///< Right in the warp's last lane only.
  bool safe_ = true;
  bool has_large_state_ = false;
  bool is_faint_ = false;
};

/// Passes the state between the blocks of a split sequence, in one pass over memory.
///
/// Each tile posts its run as soon as it has it, and later the state after it. A tile starts from
/// the state after the tile `kReach` back, and applies the runs in between. The usual look-back
/// stops at whichever state is ready; a fixed reach gives the same bits on every run.
template <class Config>
class LookBack {
  using Tile = Tiling<Config>;
  using Math = Recurrence<Config, Config::kWidth>;
  using Value = typename Math::Value;
  using Run = typename Math::Run;
  using Guard = typename Math::Guard;
  using Scan = BlockScan<Config, 1>;

  static constexpr int kReach = Config::kReach;
  static constexpr int kPerThread = largest(kReach / Tile::kTimeThreads, 1);
  static_assert(sizeof(Mailbox<Run>) == mailbox_bytes(sizeof(Value), Math::kCompensated));

 public:
  LookBack(const ScanArguments& arguments, i64 group, int tile) : tile_(tile) {
    auto* all =
        reinterpret_cast<Mailbox<Run>*>(static_cast<char*>(arguments.exchange) + kTicketBytes);
    runs_ = all + 2 * group * arguments.pieces * Tile::kUnits + Tile::unit();
    states_ = runs_ + arguments.pieces * Tile::kUnits;
  }

  template <class TileScan>
  void post_run(const TileScan& scan) const {
    if (posts()) runs_[i64{tile_} * Tile::kUnits].post(scan.whole());
  }

  void post_state(Value state) const {
    if (posts()) states_[i64{tile_} * Tile::kUnits].post(Run::ending_in(state));
  }

  /// The state before a tile that is not the first. Clears `safe` if a guard would reject it.
  template <class TileScan>
  Value wait_for_state(const TileScan& own, bool& safe) const {
    __shared__ typename Scan::Storage storage;
    Guard guard;
    const Run runs[1] = {wait_for_share(guard)};
    const Scan scan(storage, runs, guard);
    if (scan.has_large_state()) safe &= !Tile::vote(own.is_faint());
    Value unused[1];
    if (scan.safe()) return scan.distribute(Value(0), unused);

    Run previous;
    while (!states_[i64{tile_ - 1} * Tile::kUnits].peek(previous)) continue;
    const Value state = previous.offset;
    guard = Guard();
    guard.watch_state(state);
    safe &= !Tile::vote(guard.tripped());
    return state;
  }

 private:
  static bool posts() { return Tile::time_thread() == Tile::kTimeThreads - 1; }

  /// Joins this thread's share of the tiles in reach. The first of them all gives its state.
  Run wait_for_share(Guard& guard) const {
    const int anchor = largest(tile_ - kReach, 0);
    const int first = anchor + Tile::time_thread() * kPerThread;
    Run runs[kPerThread];
    for (bool arrived = false; !arrived;) {
      arrived = true;
#pragma unroll
      for (int i = 0; i < kPerThread; ++i) {
        const int source = first + i;
        const Mailbox<Run>* boxes = source == anchor ? states_ : runs_;
        runs[i] = Run::empty();
        if (source < tile_) arrived &= boxes[i64{source} * Tile::kUnits].peek(runs[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      guard.watch_run(runs[i]);
      guard.watch_next_gain(runs[i].gain.rounded);
      if (i > 0) runs[0] = runs[0].then(runs[i]);
    }
    return runs[0];
  }

  int tile_;
  Mailbox<Run>* runs_;
  Mailbox<Run>* states_;
};

}  // namespace structjit::kernels
