#pragma once

#include "kit/scan/mailbox.hpp"
#include "scan/cuda/block_scan.hpp"

namespace structjit::kernels {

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
