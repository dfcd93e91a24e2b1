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

template <class Config>
struct Convolve {
  using Arguments = causal_conv::Arguments;

  [[gnu::flatten]] static void run(const Arguments& arguments, i64 block) {
    walk_in_place<Config, CpuRows<typename Config::Data, Config::kLanes>>(arguments, block);
  }
};

}  // namespace structjit::kernels::causal_conv
