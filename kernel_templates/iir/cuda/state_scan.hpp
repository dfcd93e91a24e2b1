#pragma once

#include "iir/cuda/table.hpp"

namespace structjit::kernels::iir {

/// A Brent-Kung scan, in shared memory, over `kCount` stretches of 2^kFirstPower spans each.
///
/// Slot 0 has the state before them all, and slot i + 1 the end state of stretch i from a start of
/// 0. After both sweeps, slot i has the true state before stretch i. A thread makes one delay of a
/// state, so it needs one row of each power. An FIR filter's powers are 0, which leaves no work.
template <class Config, int kCount, int kFirstPower>
class StateScan {
  using Number = Precise<typename Config::Data>;
  static constexpr int kDelays = Table<Config>::kDelays;
  static constexpr int kLevels = log2_of(kCount);
  static constexpr int kTeams = Config::kThreads / kDelays;

  struct Row {
    Number at[kDelays];
  };

 public:
  /// Slots are padded against bank conflicts.
  Number& at(u32 slot, u32 delay) { return slots_[delay][slot + slot / 16]; }

  /// Leaves the end state of all the stretches, from a start of 0, in the last slot.
  void sweep_up(const Table<Config>& table) { sweep<true>(table); }
  void sweep_down(const Table<Config>& table) { sweep<false>(table); }

  /// Between the sweeps, the first kDelays threads may make the last slot the true end state.
  void finish_last(const Table<Config>& table) {
    if constexpr (!Config::kFir) carry(row_of(table, kLevels), 0, kCount);
  }

 private:
  static Row row_of(const Table<Config>& table, int level) {
    Row row;
#pragma unroll
    for (int k = 0; k < kDelays; ++k)
      row.at[k] = table.powers[kFirstPower + level][k][threadIdx.x % kDelays];
    return row;
  }

  /// Adds what the state in the slot `from` leaves in `to`.
  void carry(const Row& row, u32 from, u32 to) {
    constexpr int kOrder = kDelays / Config::kSections;
    const u32 delay = threadIdx.x % kDelays;
    const int section = delay / kOrder;
    Number sum = at(to, delay);
#pragma unroll
    for (int k = 0; k < kDelays; ++k) {
      // The matrix is block-triangular, and a NaN must not pass through its zeros.
      Number state(0.0);
      if (Config::kBackward ? section <= k / kOrder : section >= k / kOrder) state = at(from, k);
      sum = multiply_add(row.at[k], state, sum);
    }
    at(to, delay) = settled(sum);
  }

  /// At each level the odd multiples of 2^level, or going down the even ones, go on to the next.
  template <bool kUp>
  void sweep(const Table<Config>& table) {
    if constexpr (!Config::kFir) {
      // Where registers allow it, a level's row is loaded during the level before.
      constexpr bool kLoadsAhead = sizeof(Row) <= 64;
      const u32 team = threadIdx.x / kDelays;
      const auto level_of = [](int round) { return kUp ? round : kLevels - 1 - round; };
      const auto works = [&](int round) {
        return round < kLevels && team < smallest(kTeams, kCount / 2 >> level_of(round));
      };
      Row ahead{};
      if (kLoadsAhead && works(0)) ahead = row_of(table, level_of(0));
#pragma unroll(kLoadsAhead ? kLevels : 1)
      for (int round = 0; round < kLevels; ++round) {
        const int level = level_of(round);
        const Row row = kLoadsAhead ? ahead : row_of(table, level);
        if (kLoadsAhead && works(round + 1)) ahead = row_of(table, level_of(round + 1));
        if (works(round)) {
#pragma unroll 1
          for (u32 pair = team; pair < kCount / 2 >> level; pair += kTeams) {
            const u32 from = (2 * pair + (kUp ? 1 : 0)) << level;
            carry(row, from, from + (1 << level));
          }
        }
        __syncthreads();
      }
    }
  }

  Number slots_[kDelays][padded_slots(kCount)];
};

}  // namespace structjit::kernels::iir
