#pragma once

#include "kit/cuda/entry.hpp"
#include "kit/cuda/pack.hpp"
#include "kit/tile/fragment.hpp"
#include "monarch/cuda/addressing.hpp"

namespace structjit::kernels {

/// A skinny GEMM, whose time goes on reading the weights, and on latency. So a block makes only 16
/// or 32 features, its warps split K, and each lane loads vectors of weights straight into its A
/// fragments. Any order of K serves, if both operands have the same.
///
/// `left` is the batch, and both operands have vector-aligned rows.
template <class Config>
class FewRows {
  using Data = typename Config::Data;
  using Sum = Wide<Data>;
  static constexpr int kRows = Config::kRows;
  static constexpr int kFragments = Config::kFragments;
  static constexpr u32 kOwnFeatures = kFragments * kMmaM;
  static constexpr int kPack = 16 / sizeof(Data);
  static constexpr u32 kStep = Config::kWarps * 4 * kPack;
  using Packed = Pack<Data, kPack>;
  /// With tensor cores a lane has two rows of every eight, and otherwise a quarter of every sum.
  static constexpr int kSums = Config::kTensorCores ? kRows / 2 : 2 * kRows;
  static constexpr int kLoadedRows = Config::kTensorCores ? kRows / 8 : kRows;
  using Shares = Sum[Config::kWarps][kRows][kOwnFeatures + 4];

 public:
  using Arguments = ArgumentsOf<Config, GemmArguments>;
  static constexpr int kThreads = Config::kWarps * kWarpThreads;
  /// Told no number, the compiler saves registers by holding loads back.
  static constexpr int kOccupancy = Config::kTensorCores ? 512 / kThreads : 1;

  static void run(const Arguments& arguments) {
    constexpr u32 kTiles = (Config::kFeatures + kOwnFeatures - 1) / kOwnFeatures;
    const u32 feature = blockIdx.x % kTiles * kOwnFeatures;
    const u32 matrix = blockIdx.x / kTiles % Config::kMatrices;
    const u32 row = blockIdx.x / kTiles / Config::kMatrices * kRows;
    const u32 rows = smallest<u32>(arguments.left.rows - row, kRows);
    const u32 line = lane_index() / 4;

    // Lines past the end repeat the last one, and their sums are dropped.
    const auto line_of = [&](const Matrices& side, u32 number) {
      return static_cast<const Data*>(side.data) + side.offset(matrix, number, 0);
    };
    Sum sums[kFragments][kSums] = {};
#pragma unroll Config::kInFlight
    for (u32 first = 0; first < Config::kDepth; first += kStep) {
      const u32 depth = first + (threadIdx.x / kWarpThreads * 4 + lane_index() % 4) * kPack;
      const auto load = [&](const Data* from) {
        Packed pack;
        if (Config::kDepth % kStep == 0 || depth < Config::kDepth) pack.load(from + depth);
        return pack;
      };
      Packed weights[2 * kFragments];
#pragma unroll
      for (int i = 0; i < 2 * kFragments; ++i)
        weights[i] = load(
            line_of(arguments.right, smallest<u32>(feature + 8 * i + line, Config::kFeatures - 1)));
#pragma unroll
      for (int i = 0; i < kLoadedRows; ++i) {
        const u32 own = Config::kTensorCores ? 8 * i + line : i;
        const Packed data = load(line_of(arguments.left, row + smallest(own, rows - 1)));
#pragma unroll
        for (int m = 0; m < kFragments; ++m)
          add(sums[m], i, weights[2 * m], weights[2 * m + 1], data);
      }
    }

    __shared__ Shares shares;
#pragma unroll
    for (int m = 0; m < kFragments; ++m) share(shares, m * kMmaM, sums[m]);
    __syncthreads();
    write(arguments, shares, matrix, feature + threadIdx.x % kOwnFeatures, row, rows);
  }

 private:
  static void add(Sum (&sums)[kSums], int loaded, const Packed& upper, const Packed& lower,
                  const Packed& data) {
    if constexpr (Config::kTensorCores) {
      const auto high = bit_cast<OperandFragment>(upper);
      const auto low = bit_cast<OperandFragment>(lower);
      const auto right = bit_cast<OperandFragment>(data);
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        mma_m16n8k16<Data>(sums + 4 * loaded,
                           {{high.words[i], low.words[i], high.words[i + 1], low.words[i + 1]}},
                           right.words + i);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        const Sum value = widen(data.get(i));
        sums[2 * loaded] = multiply_add(widen(upper.get(i)), value, sums[2 * loaded]);
        sums[2 * loaded + 1] = multiply_add(widen(lower.get(i)), value, sums[2 * loaded + 1]);
      }
    }
  }

  static void share(Shares& shares, int first, const Sum (&sums)[kSums]) {
    auto& own = shares[threadIdx.x / kWarpThreads];
#pragma unroll
    for (int i = 0; i < kSums; ++i) {
      if constexpr (Config::kTensorCores) {
        own[AccFragment<kRows>::column_of(i)][first + AccFragment<kRows>::row_of(i)] = sums[i];
      } else {
        const Sum half = sums[i] + shuffle_xor(sums[i], 1);
        const Sum whole = half + shuffle_xor(half, 2);
        if (lane_index() % 4 == 0) own[i / 2][first + lane_index() / 4 + i % 2 * 8] = whole;
      }
    }
  }

  /// A thread has one feature, of every few rows.
  static void write(const Arguments& arguments, const Shares& shares, u32 matrix, u32 feature,
                    u32 first_row, u32 rows) {
    if (feature >= Config::kFeatures) return;
    const Matrices& result = arguments.result;
    const Sum offset = bias_of<Data>(arguments.bias, matrix, feature);
    Data* column = dealt_feature<Config>(result, matrix, first_row, feature);
#pragma unroll
    for (u32 first = 0; first < kRows; first += kThreads / kOwnFeatures) {
      const u32 row = first + threadIdx.x / kOwnFeatures;
      if (row >= rows) break;
      Sum total = offset;
#pragma unroll
      for (const auto& part : shares) total = total + part[row][feature % kOwnFeatures];
      column[row * result.row_stride] =
          narrow<Data>(finish_feature<Config>(arguments, total, matrix, first_row + row, feature));
    }
  }
};

}  // namespace structjit::kernels
