#pragma once

#include "attention/cuda/groups/feeder.hpp"
#include "attention/cuda/groups/query_shares.hpp"
#include "kit/cuda/entry.hpp"

namespace structjit::kernels {

/// A block of the wgmma tier stays on its multiprocessor and takes tile after tile. Each of its
/// groups runs a `Consumer` on 64 rows, and one more warp is the Feeder. If there are several
/// groups, that warp has a group of its own, so that it can hand its registers to them.
template <class Config, class Consumer>
struct Roles {
  using Arguments = GroupArguments;
  static constexpr int kWarpgroups = Config::kWarpgroups;
  static constexpr bool kTradesRegisters = Config::kFeederRegisters > 0;
  static constexpr int kThreads =
      kWarpgroups * kWarpgroupThreads + (kTradesRegisters ? kWarpgroupThreads : kWarpThreads);
  static constexpr int kOccupancy = Config::kOccupancy;

  static constexpr int consumer_registers() {
    const int at_launch = 65536 / (kThreads * kOccupancy) / 8 * 8;
    return (at_launch * (kWarpgroups + 1) - Config::kFeederRegisters) / kWarpgroups / 8 * 8;
  }

  static void run(const Arguments& arguments) {
    const int warp = warp_index();
    if (threadIdx.x == 0) Pipeline<Config>().initialise();
    if (threadIdx.x == kThreads - 1) {
      for (const TensorMap(&pair)[2] : arguments.maps) {
        prefetch_tensor_map(pair[0]);
        prefetch_tensor_map(pair[1]);
      }
    }
    __syncthreads();
    if (warp >= Pipeline<Config>::kConsumerWarps) {
      if constexpr (kTradesRegisters) setmaxnreg_dec<Config::kFeederRegisters>();
      const int spare = warp - Pipeline<Config>::kConsumerWarps;
      if (spare == 0) {
        Feeder<Config>(arguments).run();
      } else if (spare <= kWarpgroups) {
        if constexpr (Config::kSumsQueries)
          QueryShares<Config>(spare - 1).run_courier(arguments.grad_q_sums);
      }
    } else {
      if constexpr (kTradesRegisters) setmaxnreg_inc<consumer_registers()>();
      Consumer(arguments, warp).run();
    }
  }
};

/// Where a consumer's warp lies in the tile.
struct WarpPlace {
  int warp;

  int group() const { return warp / 4; }
  int group_row() const { return group() * kWgmmaM; }
  int row() const { return warp * kMmaM; }
};

}  // namespace structjit::kernels
