#pragma once

#include "attention/tile.hpp"
#include "kit/ptx/warp.hpp"

namespace structjit::kernels {

/// Turns a persistent block's tile indices, which only ascend, into places. A whole warp calls it.
///
/// A packed batch has no index for a tile that does not exist. Each lane counts the tiles of one
/// sequence, and the warp moves on by 32 of them whenever an index lies beyond.
template <class Config>
class TileScheduler {
 public:
  explicit TileScheduler(const AttentionArguments& call) : call_(call) {}

  /// Calls `visit` with the place, and returns false if there is none.
  template <class Visit>
  bool with_place(u32 index, const Visit& visit) {
    const TileOrder& order = call_.order;
    if constexpr (Config::kScheduled) {
      if (index >= *call_.work.count * order.sequence_stacks) return false;
      visit(TilePlace(order, call_.work, index));
    } else if constexpr (Config::kVarlen) {
      return with_packed_place(index, visit);
    } else {
      if (index >= static_cast<u32>(order.blocks())) return false;
      visit(TilePlace(order, index));
    }
    return true;
  }

 private:
  template <class Visit>
  bool with_packed_place(u32 index, const Visit& visit) {
    const TileOrder& order = call_.order;
    const u32 blocks_of_tile = order.sequence_stacks * order.splits;
    for (; first_sequence_ < call_.batch; first_sequence_ += kWarpThreads) {
      const i64 own = i64{first_sequence_} + lane_index();
      const TokenAxis& axis = Config::kKvResident ? call_.keys : call_.queries;
      constexpr int kTokens = Config::kWarpgroups * 64;
      const u32 tiles =
          own < call_.batch ? (SequenceTokens(axis, own).room + kTokens - 1) / kTokens : 0;
      u32 end = tiles * blocks_of_tile;
#pragma unroll
      for (int distance = 1; distance < kWarpThreads; distance *= 2) {
        const u32 before = shuffle_up(end, distance);
        if (lane_index() >= distance) end += before;
      }
      end += first_index_;
      if (const u32 later = __ballot_sync(kWholeWarp, index < end); later != 0) {
        const int lane = __ffs(later) - 1;
        visit(place_in(first_sequence_ + lane, shuffle_from(tiles, lane),
                       index - shuffle_from(end - tiles * blocks_of_tile, lane)));
        return true;
      }
      first_index_ = shuffle_from(end, kWarpThreads - 1);
    }
    return false;
  }

  TilePlace place_in(u32 sequence, int tiles, u32 index) const {
    TileOrder own = call_.order;
    own.tiles = tiles;
    own.stacks = own.sequence_stacks;
    const int section = static_cast<int>(own.section_stacks);
    const int last_stacks =
        sequence + 1 == call_.batch ? stacks_in_last_section(gridDim.x, tiles) : 0;
    own.last_section = largest(own.sequence_stacks - last_stacks, 0) / section * section;
    TilePlace place(own, index);
    place.batch = sequence;
    // Tile::of_queries counts back from the call's `order.tiles`, for as long as they last.
    if constexpr (!Config::kKvResident) {
      const int number = tiles - 1 - place.tile;
      place.tile = number < call_.order.tiles ? call_.order.tiles - 1 - number : number;
    }
    return place;
  }

  const AttentionArguments& call_;
  u32 first_sequence_ = 0;
  u32 first_index_ = 0;
};

}  // namespace structjit::kernels
