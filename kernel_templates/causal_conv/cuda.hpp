#pragma once

#include "causal_conv/walk.hpp"
#include "kit/cuda/pack.hpp"
#include "kit/ptx/mma.hpp"

// Both kernels are bound by memory, and move each element once but for the halos of their spans.
namespace structjit::kernels::causal_conv {

/// If N is more than 1, the channels are contiguous and vector-aligned.
template <class Data, int N>
struct GpuRows {
  using Raw = Pack<Data, N>;
  using Value = Vector<float, N>;

  Data* data;
  i64 step_stride;

  static GpuRows of(const Operand& operand, i64 row, const channelwise::Channels<Data, N>& own) {
    return {static_cast<Data*>(operand.data) + operand.offset(row, 0, own.first),
            operand.strides[1]};
  }

  static Value widened(const Raw& raw) {
    return Value::of([&](int i) { return widen(raw.get(i)); });
  }

  Raw load() const {
    Raw raw;
    raw.load(data);
    return raw;
  }

  void store(Value value) const {
    if constexpr (kIs16Bit<Data> && N > 1) {
      Pack<u32, N / 2> pairs;
#pragma unroll
      for (int i = 0; i < N / 2; ++i) pairs.set(i, pack_pair<Data>(value[2 * i], value[2 * i + 1]));
      pairs.store(reinterpret_cast<u32*>(data));
    } else {
      Raw raw;
#pragma unroll
      for (int i = 0; i < N; ++i) raw.set(i, narrow<Data>(value[i]));
      raw.store(data);
    }
  }

  GpuRows at(i64 step) const { return {data + step * step_stride, step_stride}; }
  void advance() { data += step_stride; }
};

/// For channels innermost. Each thread walks, and its neighbours have the next channels.
template <class Config>
struct Convolve {
  using Arguments = causal_conv::Arguments;
  static constexpr int kThreads = kBlockThreads;

  static void run(const Arguments& arguments) {
    walk_in_place<Config, GpuRows<typename Config::Data, Config::kLanes>>(
        arguments, i64{blockIdx.x} * kThreads + threadIdx.x);
  }
};

/// For time innermost. Tiles pass through shared memory, where each thread walks one channel.
template <class Config>
struct ConvolveTiles {
  using Arguments = causal_conv::Arguments;
  using Data = typename Config::Data;
  using Rows = GpuRows<Data, 1>;
  static_assert(Config::kLanes == 1);

  static constexpr int kThreads = kBlockThreads;
  static constexpr int kHalo = Config::kTaps - 1;
  static constexpr int kWarpSteps = 64 / sizeof(Data);
  static constexpr int kSteps = kTileWarps * kWarpSteps;
  /// Room for both halos. It is an odd number of words, so the channels' banks differ.
  static constexpr int kPitch = kSteps + 2 * (kMostTaps - 1) + (sizeof(Data) == 4 ? 1 : 0);
  using Tile = Data[kTileChannels][kPitch];

  static void run(const Arguments& arguments) {
    __shared__ Tile x;
    __shared__ Data grad_y[Config::kBackward ? kTileChannels : 1][kPitch];
    __shared__ Tile result;

    const Place place(arguments, blockIdx.x);
    const int lane = threadIdx.x % kTileChannels;
    const int warp = threadIdx.x / kTileChannels;
    const channelwise::Channels<Data, 1> own(place.pack * kTileChannels + lane, arguments.channels);
    Walk<Config, Rows> walk(arguments, own);
    for (i64 first = place.first; first < place.last; first += kSteps) {
      const i64 last = smallest(first + kSteps, place.last);
      const i64 origin = first - kHalo;
      const i64 end = Config::kBackward ? smallest(last + kHalo, arguments.sequences.length) : last;
      copy<true>(arguments, arguments.x, x, place, origin, largest<i64>(origin, 0), end);
      if constexpr (Config::kBackward)
        copy<true>(arguments, arguments.grad_y, grad_y, place, origin, first, end);
      __syncthreads();
      const auto rows = [&](Data* channel) { return Rows{channel - origin, 1}; };
      const i64 start = first + warp * kWarpSteps;
      if (own.count > 0) {
        walk.run({rows(x[lane]), rows(grad_y[Config::kBackward ? lane : 0]), rows(result[lane])},
                 place.row, start, smallest(start + kWarpSteps, last));
      }
      __syncthreads();
      copy<false>(arguments, arguments.result, result, place, origin, first, last);
    }
    walk.write_partials(place.part * kTileWarps + warp);
  }

  /// Moves the steps [first, last), with a warp along time. The tile starts at the step `origin`.
  template <bool kLoad>
  static void copy(const Arguments& arguments, const Operand& tensor, Tile& tile,
                   const Place& place, i64 origin, i64 first, i64 last) {
    constexpr int kRuns = (kSteps + (kLoad ? 2 * kHalo : 0) + 31) / 32;
    const int begin = static_cast<int>(first - origin) + threadIdx.x % 32;
    const int end = static_cast<int>(last - origin);
    const i64 first_channel = place.pack * kTileChannels;
#pragma unroll
    for (int round = 0; round < kTileChannels / kTileWarps; ++round) {
      const int channel = round * kTileWarps + threadIdx.x / 32;
      const bool exists = first_channel + channel < arguments.channels;
      Data* global = static_cast<Data*>(tensor.data) +
                     tensor.offset(place.row, origin + begin, first_channel + channel);
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        if (!exists || begin + 32 * run >= end) continue;
        if constexpr (kLoad) {
          tile[channel][begin + 32 * run] = global[32 * run * tensor.strides[1]];
        } else {
          global[32 * run * tensor.strides[1]] = tile[channel][begin + 32 * run];
        }
      }
    }
  }
};

}  // namespace structjit::kernels::causal_conv
