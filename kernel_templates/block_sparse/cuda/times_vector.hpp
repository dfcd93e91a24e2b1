#pragma once

#include "block_sparse/epilogue.hpp"
#include "kit/cuda/entry.hpp"
#include "kit/cuda/pack.hpp"
#include "kit/ptx/warp.hpp"

namespace structjit::kernels {

/// Tiles times one vector, at the speed of reading the tiles. A block makes kSlice adjacent results
/// of a run. A thread takes the same 16 bytes of every kWays-th tile.
template <class Config>
class TimesVector {
  using Data = typename Config::Data;
  static constexpr bool kTransposed = Config::kTransposed;
  static constexpr int kTile = Config::kTile;
  static constexpr int kSlice = Config::kSlice;
  static constexpr int kInFlight = Config::kInFlight;
  static constexpr int kPack = 16 / sizeof(Data);
  static constexpr int kThreadsInLine = (kTransposed ? kSlice : kTile) / kPack;
  static constexpr int kThreadsInTile = kSlice * kTile / kPack;
  static constexpr int kWays = Config::kThreads / kThreadsInTile;
  /// A thread's pack adds to one result, or if transposed takes one element of the vector.
  static constexpr int kSums = kTransposed ? kPack : 1;
  using Factors = Pack<Data, kTransposed ? 1 : kPack>;

 public:
  using Arguments = ArgumentsOf<Config, SpmmArguments>;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kOccupancy = (kInFlight > 3 ? 768 : 1024) / kThreads;

  static void run(const Arguments& arguments) {
    const int index = blockIdx.x / (kTile / kSlice);
    const int slice = blockIdx.x % (kTile / kSlice) * kSlice;
    const Run run = arguments.runs[index];
    float sums[kSums] = {};
    add_tiles(arguments, run, slice, sums);
    const float total = total_of(sums);

    const i64 row = i64{run.row} * kTile + slice + threadIdx.x;
    if (threadIdx.x >= kSlice || row >= arguments.c.rows) return;
    if (index < arguments.runs.piece_count) {
      static_cast<float*>(arguments.partials.data)[i64{index} * kTile + slice + threadIdx.x] =
          total;
    } else {
      const float value = finish<Config>(total, arguments.bias, row, 0);
      static_cast<Data*>(arguments.c.data)[row * arguments.c.row_stride] =
          narrow<Data>(apply_epilogue<Config>(arguments, value, row, 0));
    }
  }

 private:
  static int way() { return threadIdx.x / kThreadsInTile; }
  static int line() { return threadIdx.x % kThreadsInTile / kThreadsInLine; }
  static int place() { return threadIdx.x % kThreadsInLine * kPack; }

  static void add_tiles(const Arguments& arguments, const Run& run, int slice,
                        float (&sums)[kSums]) {
    const Data* own = static_cast<const Data*>(arguments.values) + line() * kTile + place() +
                      slice * (kTransposed ? 1 : kTile);
    const auto* x = static_cast<const Data*>(arguments.b.data);
    const auto length = static_cast<int>(arguments.b.rows);
    Link links[kInFlight] = {};
    const auto fetch_links = [&](int first) {
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i * kWays < run.count)
          links[i] = arguments.links[run.first + first + i * kWays];
      }
    };
    fetch_links(way());
    for (int first = way(); first < run.count; first += kWays * kInFlight) {
      int starts[kInFlight];
      Pack<Data, kPack> values[kInFlight];
      Factors factors[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const bool present = first + i * kWays < run.count;
        starts[i] = present ? links[i].column * kTile + (kTransposed ? line() : place()) : length;
        if (starts[i] < length) values[i].load(own + i64{links[i].slot} * kTile * kTile);
        if (starts[i] + kPack / kSums <= length) factors[i].load(x + starts[i]);
      }
      fetch_links(first + kWays * kInFlight);
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (!kTransposed && starts[i] < length && starts[i] + kPack > length) [[unlikely]] {
#pragma unroll
          for (int j = 0; j < kPack / kSums; ++j) {
            if (starts[i] + j < length) factors[i].set(j, x[starts[i] + j]);
          }
        }
#pragma unroll
        for (int j = 0; j < kPack; ++j) {
          const float value = widen(values[i].get(j));
          if (Config::kSkipsZeros && value == 0) continue;
          sums[j % kSums] = fmaf(value, widen(factors[i].get(j / kSums)), sums[j % kSums]);
        }
      }
    }
  }

  /// Thread i gets result i of the slice.
  static float total_of(float (&sums)[kSums]) {
    constexpr int kTerms = kTransposed ? kThreads / kWarpThreads : kWays;
    __shared__ float terms[kTerms][kSlice];
    constexpr int kNearest = kTransposed ? kThreadsInLine : 1;
    constexpr int kSharers = kTransposed ? kWarpThreads : kThreadsInLine;
#pragma unroll
    for (int j = 0; j < kSums; ++j) {
#pragma unroll
      for (int distance = kNearest; distance < kSharers; distance *= 2) {
        sums[j] += shuffle_xor(sums[j], distance);
      }
      if (threadIdx.x % kSharers >= kNearest) continue;
      (kTransposed ? terms[threadIdx.x / kWarpThreads][place() + j] : terms[way()][line()]) =
          sums[j];
    }
    __syncthreads();
    float total = 0;
#pragma unroll
    for (int term = 0; term < kTerms; ++term) total += terms[term][threadIdx.x % kSlice];
    return total;
  }
};

}  // namespace structjit::kernels
