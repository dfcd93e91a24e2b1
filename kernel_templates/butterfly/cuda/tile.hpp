#pragma once

#include "kit/cuda/entry.hpp"

namespace structjit::kernels {

/// The positions of a row that a team of threads works on.
///
/// A row has 2^kSizeBits positions. One pass over memory takes kStages stages, on their bits from
/// kShift up, so it falls into independent tiles. A tile has those bits and, to fill its kTileBits,
/// the lowest others, which keep its accesses to memory adjacent. A block has kTeams teams, which
/// work on the same tile of different rows. Or else a team is a whole cluster.
template <class Config>
class Tile {
 public:
  static constexpr int kCluster = kClusterOf<Config>;
  static constexpr int kTeamThreads = (1 << (Config::kTileBits - Config::kRadixBits)) / kCluster;
  static constexpr int kThreads = kTeamThreads * Config::kTeams;
  static constexpr int kCount = 1 << (Config::kSizeBits - Config::kTileBits);

  /// Where the stages' bits start in an index within the tile.
  static constexpr int kLowestBit = smallest(Config::kTileBits - Config::kStages, Config::kShift);
  static constexpr int kGapBits = Config::kShift - kLowestBit;

  explicit Tile(u32 block) {
    const int number = block % kCount;
    origin_ = insert_zero_bits(number, kGapBits, Config::kTileBits - kLowestBit) << kLowestBit;
  }

  static int team() { return Config::kTeams == 1 ? 0 : threadIdx.x / kTeamThreads; }

  /// In the layout `low` of an Exchange, a thread's `i`th position is first(low) + offset(low, i).
  int first(int low) const {
    const int thread = Config::kTeams == 1 ? blockIdx.x % kCluster * kTeamThreads + threadIdx.x
                                           : threadIdx.x % kTeamThreads;
    return origin_ | spread(insert_zero_bits(thread, low, Config::kRadixBits));
  }
  /// The same, but hidden from the compiler, which would otherwise hold registers through a whole
  /// loop for every address that follows from it.
  int first_afresh(int low) const {
    int position = first(low);
    asm volatile("" : "+r"(position));
    return position;
  }
  static constexpr int offset(int low, int i) { return spread(i << low); }

 private:
  static constexpr int spread(int index) { return insert_zero_bits(index, kLowestBit, kGapBits); }

  int origin_;
};

}  // namespace structjit::kernels
