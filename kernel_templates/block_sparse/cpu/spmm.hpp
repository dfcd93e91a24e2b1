#pragma once

#include "block_sparse/cpu/block_row.hpp"
#include "block_sparse/cpu/squares.hpp"
#include "block_sparse/epilogue.hpp"
#include "common/cpu/entry.hpp"

namespace structjit::kernels {

/// c = activation(op(A) b + bias), on either route. One block makes the whole of each sum.
template <class Config>
class Spmm {
  using Data = typename Config::Data;
  using Row = BlockRow<Config>;
  using Value = typename Row::Value;
  static constexpr int kTile = Config::kTile;
  static constexpr int kLanes = Config::kLanes;

 public:
  using Arguments = PanelSpmmArguments;

  // The arguments are copied so that the compiler knows that no store changes them.
  static void run(const Arguments arguments, i64 block) {
    const SpmmArguments& product = arguments.product;
    const i64 panel = block / arguments.blocks_in_panel;
    const i64 first_column = arguments.first_column + panel * Row::kWidth;
    const i64 first = block % arguments.blocks_in_panel * arguments.runs_in_block;
    const i64 end = smallest<i64>(first + arguments.runs_in_block, product.runs.count);

    Value column_bias[Config::kVectors]{};
    for (int j = 0; Config::kBias == BiasAxis::columns && j < Row::kWidth; ++j) {
      column_bias[j / kLanes][j % kLanes] = read_bias<Data>(product.bias, first_column + j);
    }
    for (i64 index = first; index < end; ++index) {
      const Run run = product.runs[static_cast<int>(index)];
      const Row sums(product.links + run.first, run.count, static_cast<const Data*>(product.values),
                     arguments.b.data + panel * arguments.b.panel_stride, arguments.b.row_stride);
      store(product, sums, column_bias, i64{run.row} * kTile, first_column);
    }
  }

 private:
  static void store(const SpmmArguments& product, const Row& sums, const Value* column_bias,
                    i64 first_row, i64 first_column) {
    const auto result = [&](int row, int vector) {
      Value sum = sums.sum(row, vector);
      if (Config::kBias == BiasAxis::rows) sum += read_bias<Data>(product.bias, first_row + row);
      if (Config::kBias == BiasAxis::columns) sum += column_bias[vector];
      return activate<Config::kActivation>(sum);
    };
    if (kTile > 1 && has_contiguous_columns(product.c)) {
#pragma nounroll
      for (int square = 0; square < kTile / kLanes * Config::kVectors; ++square) {
        const int vector = square / largest(kTile / kLanes, 1);
        const int row = square * kLanes % kTile;
        Value lines[kLanes];
#pragma nounroll
        for (int i = 0; i < kLanes; ++i) lines[i] = result(row + i, vector);
        store_square_by_columns<Data, kLanes>(product.c, first_row + row,
                                              first_column + vector * kLanes, lines);
      }
      return;
    }
    for (int row = 0; row < kTile; ++row) {
#pragma nounroll
      for (int vector = 0; vector < Config::kVectors; ++vector) {
        store_in_row<Data, kLanes>(product.c, first_row + row, first_column + vector * kLanes,
                                   result(row, vector));
      }
    }
  }
};

}  // namespace structjit::kernels
