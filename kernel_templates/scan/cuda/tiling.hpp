#pragma once

#include "kit/ptx/warp.hpp"

namespace structjit::kernels {

/// How a block's threads divide a tile.
///
/// A unit is `kWidth` adjacent sequences, which each of its threads holds side by side. A block has
/// `kUnits` of them, and `kTimeThreads` threads for each. A thread holds `kChunks` chunks of
/// `kSpan` consecutive steps. In order of time, a tile runs through steps, lanes, chunks and then
/// warps, so that each load of a warp covers adjacent memory.
template <class Config>
struct Tiling {
  static constexpr int kUnits = Config::kUnits;
  static constexpr int kTimeThreads = Config::kTimeThreads;
  static constexpr int kThreads = kUnits * kTimeThreads;
  static constexpr int kTileSteps = kTimeThreads * Config::kChunks * Config::kSpan;

  /// How far apart in a warp a unit's threads are, and how many of them one warp has.
  static constexpr int kLaneStride = Config::kTimeLast ? 1 : smallest(kUnits, kWarpThreads);
  static constexpr int kLanes = smallest(kTimeThreads, kWarpThreads / kLaneStride);
  static constexpr int kWarps = kTimeThreads / kLanes;
  static constexpr int kChunkSteps = kLanes * Config::kSpan;

  static_assert(kThreads % kWarpThreads == 0 && (kThreads & (kThreads - 1)) == 0);

  static int unit() {
    return (Config::kTimeLast ? threadIdx.x / kTimeThreads : threadIdx.x) % kUnits;
  }
  static u32 time_thread() {
    return Config::kTimeLast ? threadIdx.x % kTimeThreads : threadIdx.x / kUnits;
  }
  /// Both count within the unit.
  static int lane() { return time_thread() % kLanes; }
  static int warp() { return time_thread() / kLanes; }

  static int first_step() {
    return warp() * Config::kChunks * kChunkSteps + lane() * Config::kSpan;
  }

  template <class T>
  static T from_lane(const T& value, int source) {
    if constexpr (kLanes == 1) return value;
    return shuffle_from(value, threadIdx.x % kWarpThreads + (source - lane()) * kLaneStride);
  }

  /// Lanes below `distance` get something that they must not use.
  template <class T>
  static T from_earlier_lane(const T& value, int distance) {
    if constexpr (kLanes == 1) return value;
    return shuffle_up(value, distance * kLaneStride);
  }

  /// A barrier for all threads that may exchange data. Returns whether any of them said true.
  static bool vote(bool said) {
    return kWarps > 1 ? __syncthreads_or(said) : __any_sync(kWholeWarp, said);
  }
};

/// Which of a thread's steps in one tile belong to the sequence. They count from its first one.
struct Window {
  i64 origin;  ///< The sequence's step that is the thread's step 0. It may lie outside.
  int begin;
  int end;

  static Window at(i64 first_step, i64 length) {
    constexpr i64 kFar = 1 << 30;
    return {first_step, static_cast<int>(largest(-first_step, -kFar)),
            static_cast<int>(clamp(length - first_step, -kFar, kFar))};
  }

  Window shifted(int steps) const { return {origin + steps, begin - steps, end - steps}; }
  bool holds(int step, int count = 1) const { return step >= begin && step + count <= end; }
};

}  // namespace structjit::kernels
