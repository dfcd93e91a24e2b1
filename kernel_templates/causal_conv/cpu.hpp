#pragma once

#include "causal_conv/walk.hpp"
#include "kit/cpu/matrix_access.hpp"

namespace structjit::kernels::causal_conv {

template <class Data, int N>
struct CpuRows {
  using Channels = channelwise::Channels<Data, N>;
  using Raw = Vector<float, N>;

  /// The hardware's prefetcher does not follow a stride that crosses pages.
  static constexpr int kStepsAhead = 8;

  Data* data;
  i64 step_stride;
  i64 channel_stride;
  Channels channels;

  static CpuRows of(const Operand& operand, i64 row, const Channels& channels) {
    return {static_cast<Data*>(operand.data) + operand.offset(row, 0, channels.first),
            operand.strides[1], operand.strides[2], channels};
  }

  static Raw widened(Raw raw) { return raw; }
  Raw load() const { return gather<N>(data, channel_stride, channels.count); }
  void store(Raw value) const { scatter<N>(data, channel_stride, channels.count, value); }

  CpuRows at(i64 step) const {
    return {data + step * step_stride, step_stride, channel_stride, channels};
  }

  void advance() {
    data += step_stride;
#pragma unroll
    for (int i = 0; i < N; i += kCacheLineBytes / sizeof(Data))
      __builtin_prefetch(data + kStepsAhead * step_stride + i);
  }
};

/// For channels innermost.
template <class Config>
struct Convolve {
  using Arguments = causal_conv::Arguments;

  [[gnu::flatten]] static void run(const Arguments& arguments, i64 block) {
    walk_in_place<Config, CpuRows<typename Config::Data, Config::kLanes>>(arguments, block);
  }
};

/// For time innermost. The walk is over a transposed copy of its span.
template <class Config>
struct ConvolveTiles {
  using Arguments = causal_conv::Arguments;
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kHalo = Config::kTaps - 1;
  using Data = typename Config::Data;
  using Value = Vector<float, kLanes>;
  using Channels = channelwise::Channels<Data, kLanes>;

  struct Rows {
    using Raw = Value;

    Value* tile;
    i64 index;

    static Value widened(Value raw) { return raw; }
    Value load() const { return tile[index]; }
    void store(Value value) const { tile[index] = value; }
    Rows at(i64 step) const { return {tile, index + step}; }
    void advance() { ++index; }
  };

  [[gnu::flatten]] static void run(const Arguments& arguments, i64 block) {
    const Place place(arguments, block);
    const Channels own(place.pack * kLanes, arguments.channels);
    const i64 begin = largest<i64>(place.first - kHalo, 0);
    const i64 end =
        Config::kBackward ? smallest(place.last + kHalo, arguments.sequences.length) : place.last;
    Value x[kCpuSpan + 2 * kHalo];
    Value grad_y[kCpuSpan + kHalo];
    Value result[kCpuSpan];
    move_steps<false>(own, arguments.x, place.row, begin, end - begin, x);
    if constexpr (Config::kBackward)
      move_steps<false>(own, arguments.grad_y, place.row, place.first, end - place.first, grad_y);
    Walk<Config, Rows> walk(arguments, own);
    walk.run({{x, -begin}, {grad_y, -place.first}, {result, -place.first}}, place.row, place.first,
             place.last);
    move_steps<true>(own, arguments.result, place.row, place.first, place.last - place.first,
                     result);
    walk.write_partials(place.part);
  }

 private:
  static constexpr int kSide = 8;

  /// Between a tensor and a tile, as transposed squares. The last square along time overlaps the
  /// one before, and lanes past the last channel read that one again.
  template <bool kWrites>
  [[gnu::noinline]] static void move_steps(const Channels& own, const Operand& tensor, i64 row,
                                           i64 start, int steps, Value* tile) {
    if (tensor.data == nullptr || tensor.strides[1] != 1 || steps < kSide) {
      if constexpr (kWrites) return own.write_steps(tensor, row, start, steps, tile);
      return own.read_steps(tensor, row, start, steps, tile);
    }
    for (int lane = 0; lane < (kWrites ? own.count : kLanes); lane += kSide) {
      Data* lines[kSide];
      for (int i = 0; i < kSide; ++i) {
        lines[i] = static_cast<Data*>(tensor.data) +
                   tensor.offset(row, start, own.first + smallest(lane + i, own.count - 1));
      }
      for (int next = 0; next < steps; next += kSide) {
        const int step = smallest(next, steps - kSide);
        float* corner = reinterpret_cast<float*>(tile + step) + lane;
        Vector<float, kSide> square[kSide];
#pragma unroll
        for (int i = 0; i < kSide; ++i) {
          square[i] =
              kWrites ? load_lanes<kSide>(corner + i * kLanes) : load_lanes<kSide>(lines[i] + step);
        }
        transpose<kSide>(square);
#pragma unroll
        for (int i = 0; i < kSide; ++i) {
          if constexpr (!kWrites) {
            store_lanes<kSide>(corner + i * kLanes, square[i]);
          } else if (lane + i < own.count) {
            store_lanes<kSide>(lines[i] + step, square[i]);
          }
        }
      }
    }
  }
};

}  // namespace structjit::kernels::causal_conv
