#pragma once

#include "kit/cuda/pack.hpp"
#include "kit/ptx/memory.hpp"
#include "kit/ptx/warp.hpp"
#include "scan/arguments.hpp"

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

/// One thread's share of one operand in one tile. If `kPacked`, it moves in packs that lie along
/// time or along the channels, whichever is adjacent in memory.
template <class Config, class T, bool kPacked, int kSpan = Config::kSpan>
class Fragment {
 public:
  using Value = Lanes<T, Config::kWidth>;

  /// `start` is the unit's first element. Steps outside the window read as `padding`.
  void load(const T* start, const ScanOperand& operand, const Window& window, T padding) {
    for_each_pack(start, operand, window, [&](auto& pack, const T* address, int step) {
      if (window.holds(step, kPackSteps)) {
        pack.load(lowest(address));
        return;
      }
      pack.fill(padding);
      for_each_held_step(window, step, [&](int i) { pack.set(slot(i), address[i * kDirection]); });
    });
  }

  void store(T* start, const ScanOperand& operand, const Window& window) {
    for_each_pack(start, operand, window, [&](auto& pack, T* address, int step) {
      if (window.holds(step, kPackSteps)) {
        pack.store(lowest(address));
        return;
      }
      for_each_held_step(window, step, [&](int i) { address[i * kDirection] = pack.get(slot(i)); });
    });
  }

  void prefetch(const T* start, const ScanOperand& operand, const Window& window) {
    for_each_pack(start, operand, window, [&](auto&, const T* address, int step) {
      if (window.holds(step)) prefetch_to_l2(address);
    });
  }

  Value get(int chunk, int step) const {
    Value value;
#pragma unroll
    for (int channel = 0; channel < Config::kWidth; ++channel) {
      const auto& pack = packs_[chunk][step / kPackSteps][channel / kPackWidth];
      set_lane(value, channel, widen(pack.get(slot(step % kPackSteps) + channel % kPackWidth)));
    }
    return value;
  }

  void set(int chunk, int step, Value value) {
#pragma unroll
    for (int channel = 0; channel < Config::kWidth; ++channel) {
      auto& pack = packs_[chunk][step / kPackSteps][channel / kPackWidth];
      pack.set(slot(step % kPackSteps) + channel % kPackWidth, narrow<T>(get_lane(value, channel)));
    }
  }

 private:
  static constexpr bool kAlongTime = kPacked && Config::kTimeLast;
  static constexpr int kPackSteps =
      kAlongTime ? smallest<int>(kSpan, 16 / sizeof(typename Config::Data)) : 1;
  static constexpr int kPackWidth = kPacked ? Config::kWidth : 1;
  static constexpr int kDirection = Config::kDescending ? -1 : 1;

  /// Where a pack keeps its step `i`.
  static constexpr int slot(int i) { return Config::kDescending ? kPackSteps - 1 - i : i; }

  template <class Pointer>
  static Pointer lowest(Pointer first_step) {
    return first_step - slot(0);
  }

  /// Calls `visit(pack, address, step)` with the first step of each pack.
  template <class Pointer, class Visit>
  void for_each_pack(Pointer start, const ScanOperand& operand, const Window& window,
                     const Visit& visit) {
    const i64 time_stride = kAlongTime ? kDirection : operand.time_stride;
    const Pointer origin = start + window.origin * time_stride;
#pragma unroll
    for (int chunk = 0; chunk < Config::kChunks; ++chunk) {
#pragma unroll
      for (int i = 0; i < kSpan; i += kPackSteps) {
        const int step = chunk * Tiling<Config>::kChunkSteps + i;
#pragma unroll
        for (int channel = 0; channel < Config::kWidth; channel += kPackWidth) {
          visit(packs_[chunk][i / kPackSteps][channel / kPackWidth],
                origin + step * time_stride + channel * operand.strides[0], step);
        }
      }
    }
  }

  /// For a pack that the sequence's end cuts through.
  template <class Visit>
  static void for_each_held_step(const Window& window, int step, const Visit& visit) {
    if constexpr (kPackSteps > 1) {
#pragma unroll
      for (int i = 0; i < kPackSteps; ++i) {
        if (window.holds(step + i)) visit(i);
      }
    }
  }

  Pack<T, kPackSteps * kPackWidth> packs_[Config::kChunks][kSpan / kPackSteps]
                                         [Config::kWidth / kPackWidth];
};

}  // namespace structjit::kernels
