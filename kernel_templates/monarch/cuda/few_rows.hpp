#pragma once

#include "common/cuda/entry.hpp"
#include "common/cuda/warp_product.hpp"
#include "monarch/arguments.hpp"

namespace structjit::kernels {

/// With few rows, all the time goes on reading the weights. So a block makes only 16 features, its
/// warps share out the depth, and each lane loads packs of two rows of weights straight into its
/// registers. The order of the depth is of no account, as long as both sides have the same.
template <class Config>
class FewRows {
  using Data = typename Config::Data;
  using Sum = Wide<Data>;
  static constexpr int kRows = Config::kRows;
  static constexpr int kWarps = Config::kWarps;
  static constexpr int kPack = 16 / sizeof(Data);
  using Packed = Pack<Data, kPack>;
  /// With tensor cores a lane has two rows of every eight, and otherwise a quarter of every sum.
  static constexpr int kSums = Config::kTensorCores ? kRows / 2 : 2 * kRows;
  using Shares = Sum[kWarps][kRows][kFewRowsFeatures];

 public:
  using Arguments = FewRowsArguments;
  static constexpr int kThreads = kWarps * kWarpThreads;

  static void run(const Arguments& arguments) {
    const Matrices& batch = arguments.product.left;
    const Matrices& weights = arguments.product.right;
    const u32 tiles = (weights.rows + kFewRowsFeatures - 1) / kFewRowsFeatures;
    const int feature = blockIdx.x % tiles * kFewRowsFeatures;
    const int matrix = blockIdx.x / tiles % static_cast<u32>(weights.count);
    const i64 row = i64{blockIdx.x / tiles / static_cast<u32>(weights.count)} * kRows;
    const int line = lane_index() / 4;
    const int end = arguments.product.depth();

    Sum sums[kSums] = {};
#pragma unroll Config::kInFlight
    for (int first = threadIdx.x / kWarpThreads * 4 * kPack; first < end;
         first += kWarps * 4 * kPack) {
      const int depth = first + lane_index() % 4 * kPack;
      const auto load = [&](const Matrices& side, i64 own_row) {
        Packed pack;
        if (own_row < side.rows && depth < end)
          pack.load(static_cast<const Data*>(side.data) + side.offset(matrix, own_row, 0) + depth);
        return pack;
      };
      const Packed upper = load(weights, feature + line);
      const Packed lower = load(weights, feature + line + 8);
#pragma unroll
      for (int r = 0; r < kRows; r += Config::kTensorCores ? 8 : 1)
        add(sums, r, upper, lower, load(batch, row + r + (Config::kTensorCores ? line : 0)));
    }

    __shared__ Shares shares;
    share(shares, sums);
    __syncthreads();
    for (int i = threadIdx.x; i < kRows * kFewRowsFeatures; i += kThreads) {
      Sum total(0);
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp)
        total = total + shares[warp][i / kFewRowsFeatures][i % kFewRowsFeatures];
      write(arguments, matrix, row + i / kFewRowsFeatures, feature + i % kFewRowsFeatures, total);
    }
  }

 private:
  static void add(Sum (&sums)[kSums], int r, const Packed& upper, const Packed& lower,
                  const Packed& data) {
    if constexpr (Config::kTensorCores) {
      const auto high = bit_cast<Square>(upper);
      const auto low = bit_cast<Square>(lower);
      const auto right = bit_cast<Square>(data);
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        Mma::add_block<Data>(sums + r / 2,
                             {{high.words[i], low.words[i], high.words[i + 1], low.words[i + 1]}},
                             right.words + i);
      }
    } else {
#pragma unroll
      for (int i = 0; i < kPack; ++i) {
        const Sum value = widen(data.get(i));
        sums[2 * r] = multiply_add(widen(upper.get(i)), value, sums[2 * r]);
        sums[2 * r + 1] = multiply_add(widen(lower.get(i)), value, sums[2 * r + 1]);
      }
    }
  }

  static void share(Shares& shares, Sum (&sums)[kSums]) {
    auto& own = shares[threadIdx.x / kWarpThreads];
#pragma unroll
    for (int i = 0; i < kSums; ++i) {
      if constexpr (Config::kTensorCores) {
        own[Strip<kRows>::column_of(i)][Strip<kRows>::row_of(i)] = sums[i];
      } else {
        const Sum half = sums[i] + shuffle_xor(sums[i], 1);
        const Sum whole = half + shuffle_xor(half, 2);
        if (lane_index() % 4 == 0) own[i / 2][lane_index() / 4 + i % 2 * 8] = whole;
      }
    }
  }

  static void write(const Arguments& arguments, int matrix, i64 row, int feature, Sum sum) {
    const auto& [batch, weights, result, bias, conjugates_left, conjugates_right] =
        arguments.product;
    if (row >= batch.rows || feature >= weights.rows) return;
    if (bias.data != nullptr)
      sum = sum + read_element<Data>(bias.data, bias.offset(matrix, row, feature), false);
    if (arguments.deals) {
      const u32 overall = matrix * static_cast<u32>(weights.rows) + feature;
      matrix = overall % static_cast<u32>(result.count);
      feature = overall / static_cast<u32>(result.count);
    }
    write_element<Data>(result.data, result.offset(matrix, row, feature), false, sum);
  }
};

}  // namespace structjit::kernels
