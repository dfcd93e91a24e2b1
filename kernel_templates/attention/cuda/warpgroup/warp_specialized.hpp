#pragma once

#include "attention/cuda/warpgroup/dq_accumulator.hpp"
#include "attention/cuda/warpgroup/producer.hpp"
#include "kit/cuda/entry.hpp"

namespace structjit::kernels {

/// A persistent, warp-specialised block. Each consumer warpgroup runs a `Consumer` on 64 rows, and
/// one more warp is the Producer. If there are several consumers, that warp has a warpgroup of its
/// own, so that it can hand its registers to them by setmaxnreg.
template <class Config, class Consumer>
struct WarpSpecialized {
  using Arguments = WarpgroupArguments;
  static constexpr int kWarpgroups = Config::kWarpgroups;
  static constexpr bool kTradesRegisters = Config::kProducerRegisters > 0;
  static constexpr int kThreads =
      kWarpgroups * kWarpgroupThreads + (kTradesRegisters ? kWarpgroupThreads : kWarpThreads);
  static constexpr int kOccupancy = Config::kOccupancy;

  static constexpr int consumer_registers() {
    const int at_launch = 65536 / (kThreads * kOccupancy) / 8 * 8;
    return (at_launch * (kWarpgroups + 1) - Config::kProducerRegisters) / kWarpgroups / 8 * 8;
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
      if constexpr (kTradesRegisters) setmaxnreg_dec<Config::kProducerRegisters>();
      const int spare = warp - Pipeline<Config>::kConsumerWarps;
      if (spare == 0) {
        Producer<Config>(arguments).run();
      } else if (spare <= kWarpgroups) {
        if constexpr (Config::kAccumulatesDq)
          DqAccumulator<Config>(spare - 1).run_writer(arguments.dq_accum);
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

  int warpgroup() const { return warp / 4; }
  int warpgroup_row() const { return warpgroup() * kWgmmaM; }
  int row() const { return warp * kMmaM; }
};

}  // namespace structjit::kernels
