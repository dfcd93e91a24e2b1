#pragma once

#include "kit/channelwise/channels.hpp"
#include "selective_scan/arguments.hpp"

// What both back ends share: a block's part of the work.
namespace structjit::kernels::selective_scan {

using channelwise::finite_rate;
using channelwise::softplus;

/// Blocks are numbered through the channels first.
template <int kStates>
struct Block {
  const Arguments& arguments;
  i64 columns;
  i64 index;  ///< Of its sequence.
  i64 column;
  i64 group;
  i64 first_channel;
  i64 end_channel;
  channelwise::Sequence own;
  i64 state;
  // Whether it has its sequence's first step, and its last.
  bool is_first = true;
  bool is_last = true;

  Block(const Arguments& given, i64 number)
      : arguments(given),
        columns(given.channel_blocks()),
        index(number / columns),
        column(number % columns),
        group(column / given.group_blocks()),
        first_channel(group * given.group_channels +
                      column % given.group_blocks() * kBlockChannels),
        end_channel(smallest(first_channel + kBlockChannels, (group + 1) * given.group_channels)),
        own(given.sequences.at(index)),
        state(given.sequences.state_of(index)) {}

  /// For split time, where blocks are numbered through the segments' slots. A spare one is empty.
  static Block of_segment(const Arguments& given, i64 number) {
    const i64 columns = given.channel_blocks();
    const channelwise::Piece segment(given.sequences, given.segments, number / columns);
    Block block(given, segment.sequence * columns + number % columns);
    block.own.begin = segment.exists ? segment.begin : block.own.end;
    block.own.end = segment.exists ? segment.end : block.own.end;
    block.is_first = segment.is_first;
    block.is_last = segment.exists && segment.is_last;
    return block;
  }

  i64 chunks() const { return (own.end - own.begin + kChunk - 1) / kChunk; }
  i64 start_of(i64 chunk) const { return own.begin + chunk * kChunk; }
  int steps_in(i64 chunk) const {
    return static_cast<int>(smallest<i64>(own.end - start_of(chunk), kChunk));
  }
  i64 token(i64 step) const { return own.row * arguments.sequences.length + step; }

  /// Each sequence has room for one partial chunk, and segments start at whole ones.
  float* checkpoint(i64 chunk) const {
    const i64 slot = token(own.begin) / kChunk + index + chunk;
    return arguments.checkpoints + (slot * columns + column) * (kStates * kBlockChannels);
  }

  float* token_partials(i64 step) const {
    return arguments.token_partials + (token(step) * columns + column) * (2 * kStates);
  }

  /// Visits the steps whose results are 0: those of a padding slot, and those before the first
  /// sequence of a varlen batch or after the last.
  template <class Visit>
  void for_each_unused_step(const Visit& visit) const {
    const channelwise::Sequences& all = arguments.sequences;
    const i64 before = state < 0 ? all.length : index == 0 && is_first ? own.begin : 0;
    const i64 after = index == all.count - 1 && is_last ? all.length - own.end : 0;
#pragma unroll 1
    for (i64 i = 0; i < before + after; ++i) visit(i < before ? i : own.end + i - before);
  }
};

}  // namespace structjit::kernels::selective_scan
