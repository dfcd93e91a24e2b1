#pragma once

#include "attention/cuda/groups/feeder.hpp"
#include "common/cuda/entry.hpp"

namespace structjit::kernels {

/// A block of the wgmma tier stays on its multiprocessor and takes tile after tile. Each of its
/// groups runs a `Consumer` on 64 rows, and one more warp is the Feeder. If there are several
/// groups, that warp has a group of its own, so that it can hand its registers to them.
template <class Config, class Consumer>
struct Roles {
  using Arguments = GroupArguments;
  static constexpr int kGroups = Config::kGroups;
  static constexpr bool kTradesRegisters = Config::kFeederRegisters > 0;
  static constexpr int kThreads =
      kGroups * kGroupThreads + (kTradesRegisters ? kGroupThreads : kWarpThreads);
  static constexpr int kOccupancy = Config::kOccupancy;

  static constexpr int consumer_registers() {
    const int at_launch = 65536 / (kThreads * kOccupancy) / 8 * 8;
    return (at_launch * (kGroups + 1) - Config::kFeederRegisters) / kGroups / 8 * 8;
  }

  static void run(const Arguments& arguments) {
    const int warp = warp_index();
    if (threadIdx.x == 0) Pipeline<Config>().initialise();
    __syncthreads();
    if (warp >= Pipeline<Config>::kConsumerWarps) {
      if constexpr (kTradesRegisters) shrink_registers<Config::kFeederRegisters>();
      if (warp == Pipeline<Config>::kConsumerWarps) Feeder<Config>(arguments).run();
    } else {
      if constexpr (kTradesRegisters) grow_registers<consumer_registers()>();
      Consumer(arguments, warp).run();
    }
  }
};

/// A warp of a group makes the rows of its Strips, and the group's first one names them to wgmma.
struct WarpPlace {
  int warp;

  int group() const { return warp / 4; }
  int group_row() const { return group() * kGroupRows; }
  int row() const { return warp * kStripRows; }
};

/// The groups of a block start their products in turn. So the tensor cores work for one while the
/// others take exponentials, instead of all wanting the same unit at once.
template <int kGroups, bool kEnabled>
class Turns {
 public:
  explicit Turns(int group)
      : own_{kFirstNumber + group}, next_{kFirstNumber + (group + 1) % kGroups} {
    if (group == kGroups - 1) pass();
  }

  void wait() const {
    if constexpr (kEnabled && kGroups > 1) own_.arrive_and_wait();
  }
  void pass() const {
    if constexpr (kEnabled && kGroups > 1) next_.arrive();
  }

 private:
  static constexpr int kFirstNumber = 2;

  NumberedBarrier<2 * kGroupThreads> own_;
  NumberedBarrier<2 * kGroupThreads> next_;
};

}  // namespace structjit::kernels
