#pragma once

#include "scan/sequence.hpp"

namespace structjit::kernels {

/// One segment of one sequence, which is what a vector lane works through. With a `kSegment` of 0
/// it is the whole sequence.
template <class Config>
struct Piece {
  using Data = typename Config::Data;

  /// What the passes of a split scan hand to each other: the piece's run, then its first state.
  struct Exchange {
    Wide<Data> gain;
    Wide<Data> gain_error;
    Wide<Data> offset;
    Wide<Data> start;
  };
  static_assert(sizeof(Exchange) == kElementsPerSegment * sizeof(Wide<Data>));

  i64 number;  ///< Of the sequence.
  i64 segment;

  i64 first_step() const { return segment * Config::kSegment; }
  bool is_last(const ScanArguments& arguments) const { return segment == arguments.pieces - 1; }
  i64 steps(const ScanArguments& arguments) const {
    return is_last(arguments) ? arguments.length - first_step() : Config::kSegment;
  }
  Exchange& exchange(const ScanArguments& arguments) const {
    return static_cast<Exchange*>(arguments.exchange)[number * arguments.pieces + segment];
  }
};

}  // namespace structjit::kernels
