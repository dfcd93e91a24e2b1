#pragma once

#include "fft/cuda/tensor_core/arguments.hpp"
#include "kit/ptx/barrier.hpp"
#include "kit/ptx/memory.hpp"
#include "kit/ptx/warp.hpp"
#include "kit/ptx/wgmma.hpp"

// The shared memory through which a signal passes between its outer transform and its tiles.
namespace structjit::kernels {

/// The compiler would otherwise work such a value out again, at the start of every phase.
inline u32 kept(u32 value) {
  fence_register(value);
  return value;
}

/// A block's points are a matrix of kRows, in groups of 32 adjacent points. A group is eight units
/// of 16 bytes, and a unit four complex f16 in the order that suits the lane that reads it.
///
/// The blocks of a cluster send units with st.async, and wait for them at an mbarrier. A cluster
/// barrier would also wait for the stores to global memory.
template <class Config>
class TileExchange {
 public:
  static constexpr TensorCoreShape kShape{Config::kPoints};
  static constexpr int kCluster = kShape.cluster();
  static constexpr int kWarps = kShape.warps();
  static constexpr int kRows = largest(kShape.tiles(), 16);
  static constexpr int kGroupPoints = 32;
  static constexpr int kRowGroups = kShape.block_points() / kRows / kGroupPoints;
  static constexpr int kRowLength = Config::kPoints / kRows;
  /// In the outer transform a warp has this many groups of every row.
  static constexpr int kWarpGroups = kRowGroups / kWarps;
  static constexpr int kTileGroups = kShape.kTilePoints / kGroupPoints;
  /// In a cluster a row has a tile's worth of points in each block. One block filters them all.
  static constexpr int kBlockRows = kRows / kCluster;

  TileExchange() {
    if constexpr (kCluster > 1) {
      if (threadIdx.x == 0) {
        landed(0).initialise(1);
        landed(1).initialise(1);
      }
      fence_mbarrier_init();
      cluster_sync();
    }
  }

  static u32 rank() { return blockIdx.x % kCluster; }
  static u32 warp() { return kWarps == 1 ? 0 : threadIdx.x / kWarpThreads; }
  static u32 first_group() { return warp() * kWarpGroups; }
  static int first_column() { return kGroupPoints * (rank() * kRowGroups + first_group()); }
  /// Of the eight adjacent samples that a lane moves in a warp's first group and first eight rows.
  static int first_sample() {
    return first_column() + lane_index() / 4 * kRowLength + lane_index() % 4 * 8;
  }

  /// How far from the first buffer a signal lies before its tiles are filtered, and after. A lone
  /// block works in place.
  static u32 unfiltered(int signal) { return (signal & 1) * kShape.buffer_bytes(); }
  static u32 filtered(int signal) {
    return unfiltered(signal) + (kShape.buffers() - 2) * kShape.buffer_bytes();
  }

  /// The address of a unit in the first buffer.
  static u32 address(u32 group, u32 unit) {
    return dynamic_shared() + 128 * group + 16 * place(group, unit);
  }

  /// `groups` and `units` further on. They must share no bit with those of `first`.
  static u32 moved(u32 first, u32 groups, u32 units = 0) {
    return (first ^ 16 * place(groups, units)) + 128 * groups;
  }

  static uint4 load(u32 address) { return *shared_pointer<uint4>(address); }

  /// Between two rounds every block must get as many units as it sends.
  void send(u32 address, u32 block, const uint4& unit) {
    if constexpr (kCluster > 1) {
      store_remote(address, block, unit, landed(round_ % 2));
      sent_ += sizeof(unit) * kShape.threads();
    } else {
      *shared_pointer<uint4>(address) = unit;
    }
  }

  /// A barrier for all the threads of a signal, after which what they sent can be read. It returns
  /// the exponent of their largest `magnitude`.
  int finish_round(float magnitude) {
    const u32 own = warp_max(__float_as_uint(magnitude));
    const u32 parity = round_ % 2;
    const u32 peaks = dynamic_shared() + kShape.peaks_offset() + parity * kShape.kPeakBytes;
    if constexpr (kCluster > 1) {
      // An st.async orders none of the block's other accesses.
      __syncthreads();
      if (lane_index() < kCluster)
        store_remote(peaks + 4 * (rank() * kWarps + warp()), lane_index(), own, landed(parity));
      if (threadIdx.x == 0) landed(parity).arrive_expect_tx(sent_ + 4 * kCluster * kWarps);
      landed(parity).wait(round_ / 2 % 2);
      sent_ = 0;
    } else {
      if (kWarps > 1 && lane_index() == 0) shared_pointer<u32>(peaks)[warp()] = own;
      __syncthreads();
    }
    ++round_;
    const u32 peak = kWarps == 1
                         ? own
                         : warp_max(shared_pointer<u32>(peaks)[lane_index() % (kCluster * kWarps)]);
    return static_cast<int>(peak >> 23) - 127;
  }

  /// No block may end while what it sent is under way.
  static void leave() {
    if constexpr (kCluster > 1) {
      cluster_arrive();
      cluster_wait();
    }
  }

 private:
  /// The swizzle keeps a quarter warp in different banks, whether it spans rows or one tile. Even
  /// units lie together, since one instruction sends them.
  static u32 place(u32 group, u32 unit) {
    const u32 swizzled = unit ^ (group / kRowGroups % 8) ^ (kRowGroups > 1 ? group & 6 : 0);
    return swizzled / 2 | swizzled % 2 * 4;
  }

  static Mbarrier landed(u32 parity) {
    return {dynamic_shared() + kShape.barriers_offset() + parity * Mbarrier::kBytes};
  }

  u32 round_ = 0;
  int sent_ = 0;
};

/// For an exponent from -126 to 127.
inline float power_of_two(int exponent) { return __int_as_float((exponent + 127) << 23); }

}  // namespace structjit::kernels
