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
  static constexpr int kRowBytes = Exchange::kGroupPoints * sizeof(Data);
  static constexpr int kGroupBytes = Exchange::kRows * kRowBytes;
  static constexpr int kLaneRows = Exchange::kRows / 4;

 public:
  /// Four adjacent samples in each of a lane's rows of a B fragment.
  struct Samples {
    uint2 at[kGroups][kLaneRows];

    /// The bits of bf16 have the same order when read as f16. From 2^121 on they are a NaN, which
    /// counts as the largest.
    float peak() const {
      u32 pair = 0;
#pragma unroll
      for (int i = 0; i < kGroups * kLaneRows; ++i) {
        const uint2& run = at[i % kGroups][i / kGroups];
        pair = largest_magnitudes(pair, run.x, run.y);
      }
      return max_or_nan(widen_half_of<Data>(pair, 0), widen_half_of<Data>(pair, 1));
    }
  };

  /// From a lane's first row of a B fragment to its others.
  static constexpr int row_step(int i) { return i / 2 * 8 + i % 2; }

  SampleLoader()
      : to_(kept(address(lane_index() / 4, lane_index() % 4 * 8))),
        from_(
            kept(address(lane_index() % 4 * 2, lane_index() / 4 % 2 * 16 + lane_index() / 8 * 4))) {
  }

  /// `first` is Exchange::first_sample.
  void fetch(const TensorCoreArguments& arguments, const Data* signal, int first) const {
    if (!arguments.vector_input) {
      const Signals& input = arguments.input;
      return input.stride == 1 ? fetch_elements<kGroups * Exchange::kRows>(signal, 1, input.length)
                               : fetch_elements<kGroups * 8>(signal, input.stride, input.length);
    }
#pragma unroll
    for (int i = 0; i < kGroups * Exchange::kRows / 8; ++i) {
      const int at = i / kGroups * 8 * Exchange::kRowLength + i % kGroups * 32;
      cp_async_16(to_ + step(i / kGroups * 8, i % kGroups), signal + first + at,
                  at < arguments.input.length - first);
    }
  }

  /// The copies must have been waited for. The next fetch may follow at once.
  void take(Samples& samples) const {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kGroups * kLaneRows; ++i) {
      const int row = row_step(i / kGroups);
      samples.at[i % kGroups][i / kGroups] =
          *shared_pointer<uint2>((from_ ^ row % 2 * kRowBytes) + step(row / 8 * 8, i % kGroups));
    }
    __syncwarp();
  }

 private:
  /// In the first eight rows of the first group. The swizzle puts the four pairs of rows that a
  /// half warp reads in different banks.
  static u32 address(u32 row, u32 column) {
    return dynamic_shared() + Exchange::kShape.samples_offset() +
           Exchange::first_group() * kGroupBytes +
           ((row * kRowBytes + column * u32{sizeof(Data)}) ^ ((row & 2) << 3 | (row & 4) << 4));
  }

  /// For a multiple of eight rows.
  static constexpr u32 step(u32 rows, u32 groups) {
    return rows * kRowBytes + groups * kGroupBytes;
  }

  /// A lane takes a column, and a multiple of eight rows at once.
  template <int kAtOnce>
  static void fetch_elements(const Data* signal, i64 stride, int length) {
#pragma unroll 1
    for (int row = 0; row < Exchange::kRows; row += kAtOnce / kGroups) {
      const int first = Exchange::first_column() + row * Exchange::kRowLength + lane_index();
      const Data* from = signal + first * stride;
      Data values[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int at = i / kGroups * Exchange::kRowLength + i % kGroups * 32;
        values[i] = at < length - first ? from[at * stride] : Data{};
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        *shared_pointer<Data>(address(i / kGroups % 8, lane_index()) +
                              step(row + i / kGroups / 8 * 8, i % kGroups)) = values[i];
      }
    }
  }

  u32 to_;
  u32 from_;
};

}  // namespace structjit::kernels
