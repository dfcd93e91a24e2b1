#pragma once

#include "kit/cuda/entry.hpp"
#include "kit/cuda/pack.hpp"
#include "kit/epilogue/user_epilogue.hpp"
#include "monarch/cuda/arguments.hpp"

namespace structjit::kernels {

/// Both factors at once, for types of 32 bits or more. A block keeps kRows rows in shared memory,
/// feature by feature. A thread sums a pack of one block's outputs for all those rows.
template <class Config>
class WideRows {
  using Data = typename Config::Data;
  static constexpr int kPack = 16 / sizeof(Data);
  static constexpr int kRows = Config::kRows;
  static constexpr FactorShape kFirst = Config::kFirst;
  static constexpr FactorShape kSecond = Config::kSecond;
  using Packed = Pack<Data, kPack>;

 public:
  using Arguments = ArgumentsOf<Config, WideRowArguments>;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kOccupancy = Config::kOccupancy;

  static void run(const Arguments& arguments) {
    const i64 top = i64{blockIdx.x} * kRows;
    const int rows = smallest<i64>(arguments.x.rows - top, kRows);
    const auto element = [&](const Matrix& matrix, int row, u32 feature) -> Data& {
      return static_cast<Data*>(
          matrix.data)[(top + row) * matrix.row_stride + feature * matrix.column_stride];
    };
#pragma unroll 2
    for (u32 feature = threadIdx.x; feature < kFirst.blocks * kFirst.inputs; feature += kThreads) {
      Data values[kRows];
#pragma unroll
      for (int row = 0; row < kRows; ++row)
        values[row] = row < rows ? element(arguments.x, row, feature) : Data(0);
      write(feature, values);
    }
    __syncthreads();
    multiply<kFirst>(arguments.first);
    multiply<kSecond>(arguments.second);
    for (u32 feature = threadIdx.x; feature < kSecond.blocks * kSecond.outputs;
         feature += kThreads) {
      const Data bias =
          arguments.bias.data == nullptr ? Data(0) : element(arguments.bias, 0, feature);
      Data values[kRows];
      read(feature, values);
      if constexpr (kHasEpilogue<Config>) {
        // Its loads come before the first store, so that they are in flight together.
#pragma unroll
        for (int row = 0; row < kRows; ++row)
          values[row] = apply_epilogue<Config>(arguments, values[row] + bias, top + row, feature);
      }
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        if (row < rows)
          element(arguments.y, row, feature) =
              kHasEpilogue<Config> ? values[row] : values[row] + bias;
      }
    }
  }

 private:
  static uint4* units_of(u32 feature) {
    extern __shared__ uint4 wide_row_memory[];
    return wide_row_memory + wide_row_unit(feature, kRows / kPack, kSecond.blocks);
  }

  static void read(u32 feature, Data (&values)[kRows]) {
#pragma unroll
    for (int i = 0; i < kRows / kPack; ++i) {
      const uint4 unit = units_of(feature)[i];
      memcpy(values + i * kPack, &unit, sizeof(unit));
    }
  }

  static void write(u32 feature, const Data (&values)[kRows]) {
#pragma unroll
    for (int i = 0; i < kRows / kPack; ++i) {
      uint4 unit;
      memcpy(&unit, values + i * kPack, sizeof(unit));
      units_of(feature)[i] = unit;
    }
  }

  /// All the sums wait in registers until every input has been read, and then take their place.
  template <FactorShape kShape>
  static void multiply(const Matrices& weights) {
    constexpr u32 kPacks = (kShape.outputs + kPack - 1) / kPack;
    constexpr u32 kShares = kShape.blocks * kPacks;
    constexpr int kOwn = (kShares + kThreads - 1) / kThreads;
    const auto feature_of = [](u32 block, u32 index, u32 size) {
      return kShape.interleaved != 0 ? index * kShape.blocks + block : block * size + index;
    };
    Data sums[kOwn][kPack][kRows] = {};
#pragma unroll
    for (int own = 0; own < kOwn; ++own) {
      const u32 share = own * kThreads + threadIdx.x;
      if (share >= kShares) break;
      const Data* column = static_cast<const Data*>(weights.data) +
                           weights.offset(share / kPacks, 0, 0) + share % kPacks * kPack;
#pragma unroll 8
      for (u32 input = 0; input < kShape.inputs; ++input) {
        Packed pack;
        pack.load(column + input * weights.row_stride);
        Data values[kRows];
        read(feature_of(share / kPacks, input, kShape.inputs), values);
#pragma unroll
        for (int i = 0; i < kPack * kRows; ++i) {
          Data& sum = sums[own][i / kRows][i % kRows];
          sum = multiply_add(pack.get(i / kRows), values[i % kRows], sum);
        }
      }
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kOwn * kPack; ++i) {
      const u32 share = i / kPack * kThreads + threadIdx.x;
      const u32 output = share % kPacks * kPack + i % kPack;
      if (share < kShares && output < kShape.outputs)
        write(feature_of(share / kPacks, output, kShape.outputs), sums[i / kPack][i % kPack]);
    }
    __syncthreads();
  }
};

}  // namespace structjit::kernels
