#pragma once

#include "kit/cpu/access.hpp"
#include "scan/recurrence.hpp"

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

  i64 first_step(const ScanArguments& arguments) const {
    return StepRange::of<Config::kVarlen>(arguments, number).begin + segment * Config::kSegment;
  }
  /// To the end of the sequence.
  i64 steps_left(const ScanArguments& arguments) const {
    return StepRange::of<Config::kVarlen>(arguments, number).end - first_step(arguments);
  }
  bool is_last(const ScanArguments& arguments) const { return segment == arguments.pieces - 1; }
  i64 steps(const ScanArguments& arguments) const {
    return is_last(arguments) ? steps_left(arguments) : Config::kSegment;
  }
  Exchange& exchange(const ScanArguments& arguments) const {
    return static_cast<Exchange*>(arguments.exchange)[number * arguments.pieces + segment];
  }
};

/// Gives the lanes adjacent channels. It has the interface of RowLanes.
template <class Config>
class ChannelLanes {
  static constexpr int kWidth = Config::kWidth;
  static constexpr int kSpan = Config::kSpan;

 public:
  template <class T>
  struct Cursor {
    T* start;
    i64 time_stride;
    i64 channel_stride;
  };

  /// A block is one segment of a strip of channels, wide enough to read long runs of memory.
  static constexpr int kVectors = Config::kStrip / kWidth;
  static int vectors_in(const ScanArguments& arguments, i64 block) {
    const i64 channels = arguments.extents[0] - first_channel(arguments, block);
    return smallest<i64>((channels + kWidth - 1) / kWidth, kVectors);
  }

  ChannelLanes() = default;
  ChannelLanes(const ScanArguments& arguments, i64 block, int vector) {
    const i64 channel = first_channel(arguments, block) + vector * kWidth;
    const i64 row_segment = block / strips(arguments);
    first_ = {row_segment / arguments.pieces * arguments.extents[0] + channel,
              row_segment % arguments.pieces};
    count_ = smallest<i64>(arguments.extents[0] - channel, kWidth);
    steps_ = first_.steps(arguments);
    readable_ = first_.steps_left(arguments);
  }

  int count() const { return count_; }
  Piece<Config> piece(int lane) const { return {first_.number + lane, first_.segment}; }

  template <class T>
  Cursor<T> cursor(const ScanArguments& arguments, const ScanOperand& operand) const {
    T* start = Sequence(arguments, first_.number).template start<T>(operand);
    return {start + first_.first_step(arguments) * operand.time_stride, operand.time_stride,
            operand.strides[0]};
  }

  template <class T>
  [[gnu::always_inline]] void load(const Cursor<T>& cursor, i64 first, T padding,
                                   Lanes<T, kWidth> (&tile)[kSpan]) const {
    const T* address = cursor.start + first * cursor.time_stride;
    T staged[kSpan][kWidth];
    i64 stride = cursor.time_stride;
    if (cursor.channel_stride != 1 || count_ < kWidth || first + kSpan > readable_) [[unlikely]] {
      for (int i = 0; i < kSpan; ++i) {
        stage(staged[i], 1, kWidth, address + i * stride, cursor.channel_stride,
              first + i < readable_ ? count_ : 0, padding);
      }
      address = staged[0];
      stride = kWidth;
    }
#pragma unroll
    for (int i = 0; i < kSpan; ++i) tile[i] = load_lanes<kWidth>(address + i * stride);
  }

  template <class T>
  [[gnu::always_inline]] void store(const Cursor<T>& cursor, i64 first,
                                    const Lanes<T, kWidth> (&tile)[kSpan]) const {
    T* address = cursor.start + first * cursor.time_stride;
    const bool direct = cursor.channel_stride == 1 && count_ == kWidth && first + kSpan <= steps_;
    T staged[kSpan][kWidth];
#pragma unroll
    for (int i = 0; i < kSpan; ++i) {
      store_lanes<kWidth>(direct ? address + i * cursor.time_stride : staged[i], tile[i]);
    }
    if (direct) [[likely]]
      return;
    for (int i = 0; i < smallest<i64>(steps_ - first, kSpan); ++i) {
      unstage(staged[i], 1, address + i * cursor.time_stride, cursor.channel_stride, count_);
    }
  }

 private:
  static i64 strips(const ScanArguments& arguments) {
    return (arguments.extents[0] + Config::kStrip - 1) / Config::kStrip;
  }
  static i64 first_channel(const ScanArguments& arguments, i64 block) {
    return block % strips(arguments) * Config::kStrip;
  }

  Piece<Config> first_;
  int count_;
  i64 steps_;
  i64 readable_;
};

/// Gives each lane a piece of its own, wherever it lies. Steps that are adjacent in memory are
/// loaded as vectors and transposed.
template <class Config>
class RowLanes {
  static constexpr int kWidth = Config::kWidth;
  static constexpr int kSpan = Config::kSpan;
  static constexpr int kDirection = Config::kDescending ? -1 : 1;
  static_assert(kSpan % kWidth == 0);

 public:
  /// Where each lane's piece starts in one operand.
  template <class T>
  struct Cursor {
    T* starts[kWidth];
    i64 stride;
  };

  /// A block is one vector. Lanes past the last piece repeat it, and so store the same values.
  static constexpr int kVectors = 1;
  static int vectors_in(const ScanArguments&, i64) { return 1; }

  RowLanes() = default;
  RowLanes(const ScanArguments& arguments, i64 block, int) {
    for (int lane = 0; lane < kWidth; ++lane) {
      const i64 number =
          smallest(block * kWidth + lane, arguments.sequences * arguments.pieces - 1);
      pieces_[lane] = {number, 0};
      if (Config::kSegment > 0)
        pieces_[lane] = {number / arguments.pieces, number % arguments.pieces};
      steps_[lane] = pieces_[lane].steps(arguments);
      readable_[lane] = pieces_[lane].steps_left(arguments);
    }
  }

  int count() const { return kWidth; }
  Piece<Config> piece(int lane) const { return pieces_[lane]; }

  template <class T>
  Cursor<T> cursor(const ScanArguments& arguments, const ScanOperand& operand) const {
    Cursor<T> result{.stride = operand.time_stride};
    for (int lane = 0; lane < kWidth; ++lane) {
      result.starts[lane] = Sequence(arguments, pieces_[lane].number).template start<T>(operand) +
                            pieces_[lane].first_step(arguments) * operand.time_stride;
    }
    return result;
  }

  /// Reads kSpan steps from `first`. Those past the sequence's end read as `padding`.
  template <class T>
  [[gnu::always_inline]] void load(const Cursor<T>& cursor, i64 first, T padding,
                                   Lanes<T, kWidth> (&tile)[kSpan]) const {
    T staged[kWidth][kSpan];
    const T* sources[kWidth];
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) {
      const T* address = cursor.starts[lane] + first * cursor.stride;
      if (cursor.stride == kDirection && first + kSpan <= readable_[lane]) [[likely]] {
        sources[lane] = address - slot(0);
        if (Config::kPrefetch > 0) __builtin_prefetch(address + kDirection * Config::kPrefetch);
      } else {
        sources[lane] = staged[lane];
        stage(staged[lane] + slot(0), kDirection, kSpan, address, cursor.stride,
              readable_[lane] - first, padding);
      }
    }
#pragma unroll
    for (int column = 0; column < kSpan; column += kWidth) {
      Lanes<T, kWidth> square[kWidth];
#pragma unroll
      for (int i = 0; i < kWidth; ++i) square[i] = load_lanes<kWidth>(sources[i] + column);
      transpose<kWidth>(square);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) tile[slot(column + i)] = square[i];
    }
  }

  template <class T>
  [[gnu::always_inline]] void store(const Cursor<T>& cursor, i64 first,
                                    const Lanes<T, kWidth> (&tile)[kSpan]) const {
    Lanes<T, kWidth> rows[kSpan];
#pragma unroll
    for (int i = 0; i < kSpan; ++i) rows[i] = tile[slot(i)];
#pragma unroll
    for (int column = 0; column < kSpan; column += kWidth) transpose<kWidth>(rows + column);

#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) {
      T* address = cursor.starts[lane] + first * cursor.stride;
      T* lowest = address - slot(0);
      if (cursor.stride != kDirection || first + kSpan > steps_[lane]) [[unlikely]] {
        T staged[kSpan];
        store_row<false>(staged, rows + lane);
        unstage(staged + slot(0), kDirection, address, cursor.stride,
                smallest<i64>(steps_[lane] - first, kSpan));
      } else if (Config::kBypassCache && bit_cast<u64>(lowest) % (kWidth * sizeof(T)) == 0) {
        store_row<true>(lowest, rows + lane);
      } else {
        store_row<false>(lowest, rows + lane);
      }
    }
  }

 private:
  /// Where in memory order a tile keeps its step `i`.
  static constexpr int slot(int i) { return Config::kDescending ? kSpan - 1 - i : i; }

  template <bool kBypassCache, class T>
  [[gnu::always_inline]] static void store_row(T* address, const Lanes<T, kWidth>* row) {
#pragma unroll
    for (int column = 0; column < kSpan; column += kWidth) {
      store_lanes<kWidth, kBypassCache>(address + column, row[column]);
    }
  }

  Piece<Config> pieces_[kWidth];
  i64 steps_[kWidth];
  i64 readable_[kWidth];  ///< To the end of the sequence, not of the piece.
};

}  // namespace structjit::kernels
