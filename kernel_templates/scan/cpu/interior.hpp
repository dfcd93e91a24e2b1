#pragma once

#include "scan/cpu/lanes.hpp"

// The interior of a vector of rows is the tiles that lie whole within every row. Where the steps
// are adjacent in memory, it needs no checks, and a square at a time stays in registers.
namespace structjit::kernels {

/// Rows a multiple of 2 KB apart compete for sets of the L1 cache, so each lane then runs this
/// many steps behind the one before it.
inline constexpr int kStagger = 64;

/// Some steps of the interior, which each lane takes from a place of its own.
template <int kWidth>
struct Stretch {
  i64 firsts[kWidth];
  /// Such a lane waits for the others, and its results are dropped. It does so for kStagger steps.
  bool idle[kWidth];
  i64 steps;

  /// With a stagger, the lanes join one by one, run together, and leave one by one.
  static int count(bool staggered) { return staggered ? 2 * kWidth - 1 : 1; }

  Stretch(i64 begin, i64 end, bool staggered, int number) {
    const i64 lag = staggered ? kStagger : 0;
    const i64 together = end - begin - (kWidth - 1) * lag;
    const i64 leader = begin + (number < kWidth ? number * lag : (number - 1) * lag + together);
    steps = !staggered || number == kWidth - 1 ? together : lag;
    for (int lane = 0; lane < kWidth; ++lane) {
      const i64 first = leader - lane * lag;
      idle[lane] = first < begin || first >= end;
      firsts[lane] = idle[lane] ? begin : first;
    }
  }
};

/// One operand's rows during a Stretch.
template <class Config, class T>
class Streams {
  static constexpr int kWidth = Config::kWidth;
  static constexpr int kDirection = Config::kDescending ? -1 : 1;
  using Cursor = typename RowLanes<Config>::template Cursor<T>;
  using Square = Lanes<T, kWidth>[kWidth];

 public:
  static bool are_adjacent(const Cursor& cursor) { return cursor.stride == kDirection; }

  /// Lanes that repeat a row must keep together, since it may be scanned in place.
  static bool need_stagger(const Cursor& cursor) {
    const u64 apart =
        bit_cast<u64>(cursor.starts[kWidth - 1]) - bit_cast<u64>(cursor.starts[kWidth - 2]);
    return apart != 0 && (apart + kCacheLineBytes) % 2048 < 2 * kCacheLineBytes;
  }

  Streams() = default;
  /// Idle lanes use `spare`, if there is one.
  Streams(const Cursor& cursor, const Stretch<kWidth>& stretch, T (*spare)[kStagger] = nullptr) {
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) {
      starts_[lane] = spare != nullptr && stretch.idle[lane]
                          ? *spare + (Config::kDescending ? kStagger - 1 : 0)
                          : cursor.starts[lane] + stretch.firsts[lane] * kDirection;
    }
  }

  [[gnu::always_inline]] void prefetch(i64 step) const {
    if constexpr (Config::kPrefetch > 0) {
#pragma unroll
      for (T* start : starts_) __builtin_prefetch(start + (step + Config::kPrefetch) * kDirection);
    }
  }

  [[gnu::always_inline]] void load(i64 step, Square& steps) const {
    Square square;
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) square[lane] = load_lanes<kWidth>(lowest(lane, step));
    transpose<kWidth>(square);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) steps[i] = square[slot(i)];
  }

  [[gnu::always_inline]] void store(i64 step, const Square& steps) const {
    Square square;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) square[slot(i)] = steps[i];
    transpose<kWidth>(square);
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) store_lanes<kWidth>(lowest(lane, step), square[lane]);
  }

 private:
  static constexpr int slot(int i) { return Config::kDescending ? kWidth - 1 - i : i; }
  T* lowest(int lane, i64 step) const { return starts_[lane] + step * kDirection - slot(0); }

  T* starts_[kWidth];
};

}  // namespace structjit::kernels
