#pragma once

#include "fft/cuda/tensor_core/exchange.hpp"
#include "kit/ptx/pairs.hpp"

// From global memory to the registers in which the outer transform takes a signal.
namespace structjit::kernels {

/// A warp copies its own columns to shared memory, a step ahead, and so needs no barrier.
template <class Config>
class SampleLoader {
  using Exchange = TileExchange<Config>;
  using Data = typename Config::Data;
  static constexpr int kGroups = Exchange::kWarpGroups;
  static constexpr int kRowBytes = kGroups * Exchange::kGroupPoints * sizeof(Data);
  static constexpr int kLaneRows = Exchange::kRows / 4;

 public:
  /// Four adjacent samples in each of a lane's rows of a B fragment.
  struct Samples {
    uint2 at[kGroups][kLaneRows];

    float peak() const {
      u32 pair = 0;
#pragma unroll
      for (int i = 0; i < kGroups * kLaneRows; ++i) {
        const uint2& run = at[i % kGroups][i / kGroups];
        pair = largest_magnitudes<Data>(pair, run.x, run.y);
      }
      return fmaxf(widen_half_of<Data>(pair, 0), widen_half_of<Data>(pair, 1));
    }
  };

  /// From a lane's first row of a B fragment to its others.
  static constexpr int row_step(int i) { return i / 2 * 8 + i % 2; }

  static void fetch(const TensorCoreArguments& arguments, const Data* signal) {
    if (!arguments.vector_input) return fetch_elements(arguments.input, signal);
    constexpr int kRowLanes = kRowBytes / 16;
    constexpr int kRowsAtOnce = kWarpThreads / kRowLanes;
    const u32 row = lane_index() / kRowLanes;
    const u32 column = lane_index() % kRowLanes * 8;
    const int first = Exchange::first_column() + row * Exchange::kRowLength + column;
    const u32 own = offset(row, column);
#pragma unroll
    for (int rows = 0; rows < Exchange::kRows; rows += kRowsAtOnce) {
      const int at = rows * Exchange::kRowLength;
      cp_async_16(moved(own, rows, 0), signal + first + at, at < arguments.input.length - first);
    }
  }

  /// The copies must have been waited for. The next fetch may follow at once.
  static void take(Samples& samples) {
    const u32 quad = lane_index() / 4;
    const u32 own = offset(lane_index() % 4 * 2, quad % 2 * 16 + quad / 2 * 4);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kGroups * kLaneRows; ++i) {
      samples.at[i % kGroups][i / kGroups] =
          *shared_pointer<uint2>(moved(own, row_step(i / kGroups), i % kGroups * 32));
    }
    __syncwarp();
  }

 private:
  /// The swizzle puts the four pairs of rows that a half warp reads in different banks.
  static u32 offset(u32 row, u32 column) {
    return (row * kRowBytes + column * u32{sizeof(Data)}) ^ ((row & 2) << 3 | (row & 4) << 4);
  }

  static u32 moved(u32 own, u32 rows, u32 columns) {
    const u32 step = offset(rows, columns);
    return dynamic_shared() + Exchange::kShape.samples_offset() +
           Exchange::warp() * Exchange::kRows * kRowBytes + (own ^ step % 128) + step / 128 * 128;
  }

  static void fetch_elements(const Signals& input, const Data* signal) {
    constexpr int kAtOnce = 16;
#pragma unroll 1
    for (int row = 0; row < Exchange::kRows; row += kAtOnce / kGroups) {
      const int first = Exchange::first_column() + row * Exchange::kRowLength + lane_index();
      const Data* from = signal + first * input.stride;
      Data values[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int at = i / kGroups * Exchange::kRowLength + i % kGroups * 32;
        values[i] = at < input.length - first ? from[at * input.stride] : Data{};
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        *shared_pointer<Data>(moved(offset(row, lane_index()), i / kGroups, i % kGroups * 32)) =
            values[i];
      }
    }
  }
};

}  // namespace structjit::kernels
