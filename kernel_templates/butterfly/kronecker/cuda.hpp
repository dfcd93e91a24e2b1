#pragma once

#include "butterfly/kronecker/factor.hpp"
#include "butterfly/stages.hpp"
#include "kit/cuda/pack.hpp"
#include "kit/ptx/memory.hpp"

namespace structjit::kernels {

/// One pass of the product with a factor of kOrder, and then with Sylvester's matrix.
///
/// A row of kRowSize falls into tiles. Each is kOrder segments that lie kPitch apart, and a segment
/// has 2^kTileBits positions of kWidth adjacent elements. A block takes kTiles of them. Each thread
/// multiplies a position's elements by the factor as it loads them. If kHasStages, the segments are
/// then transformed in shared memory, which has a plane for each element of a position.
///
/// With kColumns, the tiles are copied to shared memory first, and a thread multiplies that many
/// positions by the table at once.
template <class Config>
class KroneckerHadamard {
  using Input = typename Config::Input;
  using Output = typename Config::Output;
  using Real = RealOf<Input>;
  static constexpr int kOrder = Config::kOrder;
  static constexpr int kWidth = Config::kWidth;
  static constexpr int kPitch = Config::kPitch;
  static constexpr u32 kPositions = 1 << Config::kTileBits;
  static constexpr u32 kBlockPositions = Config::kTiles * kOrder * kPositions;
  static constexpr u32 kPlaneRuns = (kBlockPositions + 31) / 32;
  static constexpr u32 kTilesAbreast = kPitch / (kPositions * kWidth);
  static constexpr u32 kTilesInRow = Config::kRowSize / (kOrder * kPositions * kWidth);

  /// A thread holds up to 32 values in each of three rounds. The last also joins the planes, and
  /// takes a lone stage, which is not worth a round.
  static constexpr int kStages = Config::kHasStages ? Config::kTileBits : 0;
  static constexpr int kLowStages = kStages == 1 ? 0 : smallest(kStages, 5);
  static constexpr int kTopStages = smallest(kStages - kLowStages, 5 - log2_of(kWidth));
  static constexpr int kMiddleStages = kStages - kLowStages - kTopStages;
  static_assert(kWidth <= 2 && kMiddleStages <= 5);
  static_assert(Config::kHasTable || Config::kColumns == 0);

 public:
  using Arguments = KroneckerArguments;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kOccupancy = Config::kOccupancy;

  static void run(const Arguments& arguments) {
    const i64 first = i64{blockIdx.x} * Config::kTiles;
    const auto tiles =
        static_cast<u32>(smallest<i64>(arguments.rows * kTilesInRow - first, Config::kTiles));
    if constexpr (Config::kPrefetch > 0) prefetch(arguments, first);
    if constexpr (Config::kColumns > 0) {
      copy_tiles(arguments, first, tiles);
      __syncthreads();
      multiply_copy_by_table(arguments, tiles * kPositions);
    } else if constexpr (Config::kHasTable) {
      multiply_by_table(arguments, first, tiles);
    } else {
      multiply_by_signs(arguments, first, tiles);
    }
    __syncthreads();
    if constexpr (kLowStages > 0) {
      low_round();
      __syncthreads();
    }
    if constexpr (kMiddleStages > 0) {
      middle_round();
      __syncthreads();
    }
    top_round(arguments, first, tiles);
  }

 private:
  static Real* plane(int element) {
    extern __shared__ __align__(16) char line_memory[];
    return reinterpret_cast<Real*>(line_memory) + element * spaced_position(32 * kPlaneRuns);
  }

  /// `offset` is a constant multiple of kStep. The gaps before it are then constant too.
  template <u32 kStep>
  static Real& at(int element, u32 position, u32 offset) {
    const auto spaced = [](u32 own) { return own + own / 32; };
    return plane(
        element)[kStep % 32 == 0 ? spaced(position) + spaced(offset) : spaced(position + offset)];
  }

  static i64 stride_of(const Rows& tensor) { return Config::kPacked ? 1 : tensor.stride; }

  template <class T>
  static T* address(const Rows& tensor, u64 tile, u32 segment, u32 position) {
    const auto own = static_cast<u32>(tile % kTilesInRow);
    const u32 element = (own / kTilesAbreast * kOrder + segment) * kPitch +
                        (own % kTilesAbreast * kPositions + position) * kWidth;
    return static_cast<T*>(tensor.data) + static_cast<i64>(tile / kTilesInRow) * tensor.row_stride +
           element * stride_of(tensor);
  }

  /// Asks for the rows of a later block, since few blocks of long rows fit on a multiprocessor.
  static void prefetch(const Arguments& arguments, i64 first) {
    static_assert(kTilesInRow == 1 && Config::kTiles == 1 && Config::kPacked);
    constexpr u32 kInLine = 128 / sizeof(Input);
    if (first + Config::kPrefetch >= arguments.rows) return;
    const Input* row = address<Input>(arguments.input, first + Config::kPrefetch, 0, 0);
    for (u32 i = threadIdx.x * kInLine; i < Config::kRowSize; i += kThreads * kInLine)
      prefetch_to_l2(row + i);
  }

  static void multiply_by_signs(const Arguments& arguments, i64 first, u32 tiles) {
#pragma unroll 1
    for (u32 task = threadIdx.x; task < tiles * kPositions; task += kThreads) {
      const u32 tile = task / kPositions;
      const u32 position = task % kPositions;
      const Input* from = address<Input>(arguments.input, first + tile, 0, position);
      Pack<Input, kWidth> packs[kOrder];
#pragma unroll
      for (int j = 0; j < kOrder; ++j)
        packs[j].load(from + j * kPitch * stride_of(arguments.input));
      // Unrolled, the two elements' sums would be interleaved, and a large factor's would spill.
#pragma unroll(kOrder > 20 ? 1 : kWidth)
      for (int element = 0; element < kWidth; ++element) {
        Real sums[kOrder];
        // The mask shows the compiler that this is a pack's only word, which can stay in a
        // register.
        SignProduct<kOrder, Config::kTransposed>::multiply(
            [&](int j) { return widen(packs[j].get(element & (kWidth - 1))); }, sums);
#pragma unroll
        for (int i = 0; i < kOrder; ++i)
          at<kPositions>(element, tile * kOrder * kPositions + position, i * kPositions) = sums[i];
      }
    }
  }

  /// A thread sums a chunk of the rows. The other chunks find its inputs in the L1 cache.
  static void multiply_by_table(const Arguments& arguments, i64 first, u32 tiles) {
    constexpr int kChunk = table_chunk(kOrder);
    constexpr int kTablePitch = table_pitch(kOrder);
    constexpr u32 kChunks = kTablePitch / kChunk;
#pragma unroll 1
    for (u32 task = threadIdx.x; task < tiles * kChunks * kPositions; task += kThreads) {
      const u32 tile = task / kPositions / kChunks;
      const u32 row = task / kPositions % kChunks * kChunk;
      const u32 position = task % kPositions;
      const Input* from = address<Input>(arguments.input, first + tile, 0, position);
      const Real* entries = static_cast<const Real*>(arguments.table) + row;
      Real sums[kWidth][kChunk] = {};
#pragma unroll 2
      for (int j = 0; j < kOrder; ++j) {
        Pack<Input, kWidth> inputs;
        Pack<Real, kChunk> column;
        inputs.load(from + j * kPitch * stride_of(arguments.input));
        column.load(entries + j * kTablePitch);
#pragma unroll
        for (int element = 0; element < kWidth; ++element) {
#pragma unroll
          for (int i = 0; i < kChunk; ++i)
            sums[element][i] =
                multiply_add(column.get(i), widen(inputs.get(element)), sums[element][i]);
        }
      }
#pragma unroll
      for (int i = 0; i < kWidth * kChunk; ++i) {
        if (row + i % kChunk >= kOrder) continue;
        at<kPositions>(i / kChunk, (tile * kOrder + row) * kPositions + position,
                       i % kChunk * kPositions) = sums[i / kChunk][i % kChunk];
      }
    }
  }

  /// Adjacent threads read adjacent memory, however short the segments are.
  static void copy_tiles(const Arguments& arguments, i64 first, u32 tiles) {
    constexpr u32 kBatch = smallest<u32>((kBlockPositions + kThreads - 1) / kThreads, 16);
    const u32 count = tiles * kOrder * kPositions;
#pragma unroll 1
    for (u32 start = threadIdx.x; start < count; start += kBatch * kThreads) {
      Pack<Input, kWidth> packs[kBatch];
#pragma unroll
      for (u32 i = 0; i < kBatch; ++i) {
        const u32 own = smallest(start + i * kThreads, count - 1);
        const u32 segment = own / kPositions;
        const u32 tile = Config::kTiles == 1 ? 0 : segment / kOrder;
        packs[i].load(address<Input>(arguments.input, first + tile, segment - tile * kOrder,
                                     own % kPositions));
      }
#pragma unroll
      for (u32 i = 0; i < kBatch * kWidth; ++i) {
        const u32 offset = i / kWidth * kThreads;
        if (start + offset < count)
          at<kThreads>(i % kWidth, start, offset) = widen(packs[i / kWidth].get(i % kWidth));
      }
    }
  }

  /// A column is one position of all a tile's segments. This is its place in the first.
  static u32 top_of(u32 column) {
    return column / kPositions * kOrder * kPositions + column % kPositions;
  }

  /// A thread sums a chunk of the rows for kColumns, which share its loads of the table. The block
  /// takes all the chunks of those columns together, so the sums can overwrite them.
  static void multiply_copy_by_table(const Arguments& arguments, u32 columns) {
    constexpr int kChunk = table_chunk(kOrder);
    constexpr int kTablePitch = table_pitch(kOrder);
    constexpr u32 kAbreast = 1 << log2_of(kThreads / (kTablePitch / kChunk));
    constexpr int kHeld = Config::kColumns * kWidth;
    const u32 row = threadIdx.x / kAbreast * kChunk;
    const Real* entries = static_cast<const Real*>(arguments.table) + row;
#pragma unroll 1
    for (u32 first = 0; first < columns; first += kAbreast * Config::kColumns) {
      const auto column = [&](int k) {
        return first + threadIdx.x % kAbreast + k / kWidth * kAbreast;
      };
      const bool takes_part = row < kOrder && column(0) < columns;
      Real sums[kHeld][kChunk] = {};
      if (takes_part) {
#pragma unroll(16 / sizeof(Real))
        for (int j = 0; j < kOrder; ++j) {
          Pack<Real, kChunk> weights;
          weights.load(entries + j * kTablePitch);
#pragma unroll
          for (int k = 0; k < kHeld; ++k) {
            const Real input = at<kPositions>(k % kWidth, top_of(smallest(column(k), columns - 1)),
                                              j * kPositions);
#pragma unroll
            for (int i = 0; i < kChunk; ++i)
              sums[k][i] = multiply_add(weights.get(i), input, sums[k][i]);
          }
        }
      }
      __syncthreads();
#pragma unroll
      for (int k = 0; k < kHeld; ++k) {
#pragma unroll
        for (int i = 0; i < kChunk; ++i) {
          if (column(k) < columns && row + i < kOrder)
            at<kPositions>(k % kWidth, top_of(column(k)) + row * kPositions, i * kPositions) =
                sums[k][i];
        }
      }
    }
  }

  /// The stages on the lowest bits of 2^kBits values that lie kStep apart.
  template <int kBits, int kStep>
  static void take_stages(Real* first, int stages) {
    Real values[1 << kBits];
#pragma unroll
    for (int i = 0; i < 1 << kBits; ++i) values[i] = first[i * kStep];
    Radix<Real, kBits>::add_and_subtract(values, 0, stages);
#pragma unroll
    for (int i = 0; i < 1 << kBits; ++i) first[i * kStep] = values[i];
  }

  /// A run of 32 may span several short segments. What lies past the last one is never stored.
  static void low_round() {
#pragma unroll 1
    for (u32 run = threadIdx.x; run < kWidth * kPlaneRuns; run += kThreads)
      take_stages<5, 1>(plane(0) + run * spaced_position(32), kLowStages);
  }

  static void middle_round() {
#pragma unroll 1
    for (u32 task = threadIdx.x; task < kWidth * kBlockPositions >> kMiddleStages;
         task += kThreads) {
      take_stages<kMiddleStages, spaced_position(32)>(
          &at<32>(0, insert_zero_bits(task, 5, kMiddleStages), 0), kMiddleStages);
    }
  }

  static void top_round(const Arguments& arguments, i64 first, u32 tiles) {
    constexpr int kHeld = 1 << kTopStages;
    constexpr int kLow = kStages - kTopStages;
    constexpr int kWidthBits = log2_of(kWidth);
    const auto scale = static_cast<Real>(arguments.scale);
    for (u32 task = threadIdx.x; task < tiles * kOrder * kPositions / kHeld; task += kThreads) {
      const u32 start = insert_zero_bits(task, kLow, kTopStages);
      Real values[kHeld * kWidth];
#pragma unroll
      for (int i = 0; i < kHeld * kWidth; ++i)
        values[i] = at<(1 << kLow)>(i % kWidth, start, i / kWidth << kLow);
      Radix<Real, kTopStages + kWidthBits>::add_and_subtract(
          values, 0, Config::kHasStages ? kTopStages + kWidthBits : 0);
      const u32 segment = start / kPositions;
      const u32 tile = Config::kTiles == 1 ? 0 : segment / kOrder;
      Output* to = address<Output>(arguments.output, first + tile, segment - tile * kOrder,
                                   start % kPositions);
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        Pack<Output, kWidth> pack;
#pragma unroll
        for (int j = 0; j < kWidth; ++j)
          pack.set(j, narrow<Output>(values[i * kWidth + j] * scale));
        pack.store(to + (i * kWidth << kLow) * stride_of(arguments.output));
      }
    }
  }
};

}  // namespace structjit::kernels
