#pragma once

#include "kit/channelwise/arguments.hpp"

// How kernels divide time among their blocks. The library includes this file too.
namespace structjit::kernels::channelwise {

/// Sequences cut into pieces, chunks or segments, from each one's own first step. The host does not
/// know the lengths in a varlen batch, so there every sequence has a spare slot.
struct Pieces {
  i64 length;
  u32 in_row;
  u32 slots;

  [[nodiscard]] constexpr u32 first_of(const Sequences& all, u32 sequence) const {
    if (all.offsets == nullptr) return sequence * in_row;
    return static_cast<u32>(all.edge(sequence)) /
               static_cast<u32>(smallest<i64>(length, i64{1} << 31)) +
           sequence;
  }

  [[nodiscard]] constexpr u32 sequence_of(const Sequences& all, u32 slot) const {
    if (all.offsets == nullptr) return slot / in_row;
    u32 low = 0;
    for (auto high = static_cast<u32>(all.count); high - low > 1;) {
      const u32 middle = (low + high) / 2;
      (first_of(all, middle) <= slot ? low : high) = middle;
    }
    return low;
  }
};

/// A chunk or a segment.
struct Piece {
  u32 slot;
  u32 sequence;
  i64 row;
  i64 begin;
  i64 end;
  bool is_first;
  bool is_last;
  /// Otherwise the slot is spare. An empty sequence has one piece, of no steps.
  bool exists;

  constexpr Piece(const Sequences& all, const Pieces& pieces, u32 own_slot)
      : slot(own_slot), sequence(pieces.sequence_of(all, slot)) {
    const Sequence own = all.at(sequence);
    const i64 index = i64{slot} - pieces.first_of(all, sequence);
    row = own.row;
    begin = own.begin + index * pieces.length;
    end = smallest(begin + pieces.length, own.end);
    is_first = index == 0;
    is_last = end == own.end;
    exists = is_first || (index > 0 && begin < end);
  }

  [[nodiscard]] constexpr bool has_steps() const { return exists && begin < end; }
};

}  // namespace structjit::kernels::channelwise
