#pragma once

#include "fft/cuda/tensor_core/arguments.hpp"
#include "kit/ptx/barrier.hpp"
#include "kit/ptx/memory.hpp"
#include "kit/ptx/warp.hpp"

// The shared memory through which a signal passes between its outer transform and its tiles.
namespace structjit::kernels {

/// A block's points are a matrix of kRows, in groups of 32 adjacent points. A group is eight units
/// of 16 bytes, and a unit four complex f16 in the order that suits the lane that reads it.
template <class Config>
struct TileExchange {
  static constexpr TensorCoreShape kShape{Config::kPoints};
  static constexpr int kCluster = kShape.cluster();
  static constexpr int kWarps = kShape.warps();
  static constexpr int kRows = largest(kShape.tiles(), 16);
  static constexpr int kGroupPoints = 32;
  static constexpr int kRowGroups = kShape.block_points() / kRows / kGroupPoints;
  static constexpr int kTileGroups = kShape.kTilePoints / kGroupPoints;

  static u32 rank() { return blockIdx.x % kCluster; }
  static u32 warp() { return kWarps == 1 ? 0 : threadIdx.x / kWarpThreads; }

  static void synchronise() {
    if constexpr (kCluster > 1) {
      cluster_sync();
    } else {
      __syncthreads();
    }
  }

  static u32 buffer(int step) { return dynamic_shared() + (step & 1) * kShape.buffer_bytes(); }

  /// The swizzle keeps a quarter warp in different banks, whether it spans rows or one tile.
  static u32 offset(u32 group, u32 unit) { return 128 * group + 16 * (unit ^ swizzle(group)); }

  /// `groups` and `units` further on. Those are constants, and share no bit with the first place.
  static u32 moved(u32 offset, u32 groups, u32 units = 0) {
    return (offset ^ 16 * (units ^ swizzle(groups))) + 128 * groups;
  }

  static uint4 load(u32 address) { return *shared_pointer<uint4>(address); }
  static void store(u32 address, const uint4& unit) { *shared_pointer<uint4>(address) = unit; }

  static uint4 load(u32 address, u32 block) {
    if constexpr (kCluster > 1) return load_from_cluster(cluster_address(address, block));
    return load(address);
  }

  static void store(u32 address, u32 block, const uint4& unit) {
    if constexpr (kCluster > 1) return store_to_cluster(cluster_address(address, block), unit);
    store(address, unit);
  }

  // The largest magnitude of a signal or a spectrum, over all its threads. Each publishes its own,
  // and after `synchronise` reads the biased exponent of the largest.

  static void publish_peak(int slot, float magnitude) {
    const u32 exponent = warp_max(__float_as_uint(magnitude)) >> 23;
    const u32 address = peaks(slot) + 4 * (rank() * kWarps + warp());
    if (lane_index() >= kCluster) return;
    if constexpr (kCluster > 1) {
      store_to_cluster(cluster_address(address, lane_index()), exponent);
    } else {
      *shared_pointer<u32>(address) = exponent;
    }
  }

  static int peak_exponent(int slot) {
    return warp_max(shared_pointer<u32>(peaks(slot))[lane_index() % (kCluster * kWarps)]);
  }

 private:
  static u32 swizzle(u32 group) {
    return (group / kRowGroups % 8) ^ (kRowGroups > 1 ? group & 6 : 0);
  }
  static u32 peaks(int slot) {
    return dynamic_shared() + kShape.peaks_offset() + slot * kShape.kPeakBytes;
  }
};

/// For an exponent from -126 to 127.
inline float power_of_two(int exponent) { return __int_as_float((exponent + 127) << 23); }

}  // namespace structjit::kernels
