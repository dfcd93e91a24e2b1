#pragma once

#include "butterfly/arguments.hpp"
#include "butterfly/cuda/tile.hpp"
#include "butterfly/stages.hpp"

namespace structjit::kernels {

/// What one team does in a pass: one tile of one stack, for kRows rows at a time.
template <class Config>
struct Worker {
  using Value = Lanes<typename Config::Twiddle, Config::kRows>;
  using Element = Wide<typename Config::Twiddle>;
  using Arithmetic = Radix<Value, Config::kRadixBits, Config::kBase4>;
  static constexpr int kHeld = 1 << Config::kRadixBits;

  static constexpr Schedule schedule(bool reversed = false) {
    return {Config::kTileBits, Config::kRadixBits, Tile<Config>::kLowestBit, Config::kStages,
            Config::kDecreasing != reversed};
  }
  static constexpr int kRounds = schedule().rounds();
  static constexpr int kFirstLow = schedule()[0].low;
  static constexpr int kLastLow = schedule()[kRounds - 1].low;

  Tile<Config> tile;
  u32 stack;
  u32 first_part;  ///< That of the block's team 0.

  explicit Worker(const ButterflyArguments& arguments) : tile(blockIdx.x) {
    const u32 rest = blockIdx.x / Tile<Config>::kCount;
    const u32 stacks = arguments.stacks;
    stack = rest % stacks;
    first_part = rest / stacks * Config::kTeams;
  }

  /// Rows are counted for team 0, so that every thread of a block meets the same barriers.
  i64 first_row() const { return i64{first_part} * Config::kRows; }
  static i64 row_step(const ButterflyArguments& arguments) {
    return arguments.parts * Config::kRows;
  }
  static i64 own_row(i64 row) { return row + Tile<Config>::team() * Config::kRows; }
  i64 part() const { return first_part + Tile<Config>::team(); }

  /// Where the `pair`th matrix of a round's stage is, in this stack's first block. `first` is the
  /// thread's first position in the round.
  template <class T>
  T* matrix(const Twiddles& twiddles, Round round, int first, int stage, int pair) const {
    return static_cast<T*>(twiddles.data) + stack * twiddles.stack_stride +
           round.matrix_offset<Config::kBase4>(
               twiddles.step_stride, first, Tile<Config>::kGapBits,
               Tile<Config>::offset(round.low, round.lower(stage, pair)), stage, pair);
  }
};

}  // namespace structjit::kernels
