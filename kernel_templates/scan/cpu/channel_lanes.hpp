#pragma once

#include "kit/cpu/access.hpp"
#include "scan/cpu/piece.hpp"

namespace structjit::kernels {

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
    readable_ = arguments.length - first_.first_step();
  }

  int count() const { return count_; }
  Piece<Config> piece(int lane) const { return {first_.number + lane, first_.segment}; }

  template <class T>
  Cursor<T> cursor(const ScanArguments& arguments, const ScanOperand& operand) const {
    T* start = Sequence(arguments, first_.number).template start<T>(operand);
    return {start + first_.first_step() * operand.time_stride, operand.time_stride,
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

}  // namespace structjit::kernels
