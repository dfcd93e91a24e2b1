#pragma once

#include "causal_conv/walk.hpp"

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
  Raw load() const { return channels.gather(data, channel_stride); }
  void store(Raw value) const { channels.scatter(data, channel_stride, value); }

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
  using Value = Vector<float, kLanes>;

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
    const channelwise::Channels<typename Config::Data, kLanes> own(place.pack * kLanes,
                                                                   arguments.channels);
    const i64 begin = largest<i64>(place.first - kHalo, 0);
    const i64 end =
        Config::kBackward ? smallest(place.last + kHalo, arguments.sequences.length) : place.last;
    Value x[kCpuSpan + 2 * kHalo];
    Value grad_y[kCpuSpan + kHalo];
    Value result[kCpuSpan];
    own.read_steps(arguments.x, place.row, begin, end - begin, x);
    if constexpr (Config::kBackward)
      own.read_steps(arguments.grad_y, place.row, place.first, end - place.first, grad_y);
    Walk<Config, Rows> walk(arguments, own);
    walk.run({{x, -begin}, {grad_y, -place.first}, {result, -place.first}}, place.row, place.first,
             place.last);
    own.write_steps(arguments.result, place.row, place.first, place.last - place.first, result);
    walk.write_partials(place.part);
  }
};

}  // namespace structjit::kernels::causal_conv
