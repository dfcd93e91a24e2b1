#pragma once

#include "block_sparse/cpu/block_row.hpp"
#include "block_sparse/cpu/squares.hpp"
#include "block_sparse/epilogue.hpp"
#include "kit/cpu/entry.hpp"

namespace structjit::kernels {

/// c = activation(op(A) b + bias), on either route. One block makes the whole of each sum.
template <class Config>
class Spmm {
  using Data = typename Config::Data;
  using Row = BlockRow<Config>;
  using Value = typename Row::Value;
  static constexpr int kTile = Config::kTile;
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kVectors = Config::kVectors;

 public:
  using Arguments = PanelSpmmArguments;

  static void run(const Arguments& arguments, i64 block) {
    const Spmm panel(arguments, block / arguments.blocks_in_panel);
    const Runs& runs = arguments.product.runs;
    const i64 first = block % arguments.blocks_in_panel * arguments.runs_in_block;
    const auto end = static_cast<int>(smallest<i64>(first + arguments.runs_in_block, runs.count));
    const bool by_columns = has_contiguous_columns(arguments.product.c);

    for (auto index = static_cast<int>(first); index < end;) {
      if (kTile == 1 && by_columns && fill_a_square(runs, index, end)) {
        panel.make_square(index);
        index += kLanes;
        continue;
      }
      const Run run = runs[index++];
      const Row row = panel.sums_of(run);
      if (kTile > 1 && by_columns) {
        panel.store_by_columns(row.sums(), i64{run.row} * kTile, kTile);
      } else {
        panel.store_by_rows(row.sums(), i64{run.row} * kTile);
      }
    }
    if (Config::kBypassCache) finish_bypassing_stores();
  }

 private:
  Spmm(const Arguments& arguments, i64 panel)
      : product_(arguments.product),
        b_(arguments.b.data + panel * arguments.b.panel_stride),
        b_row_stride_(arguments.b.row_stride),
        first_column_(arguments.first_column + panel * Row::kWidth) {
    for (int j = 0; Config::kBias == BiasAxis::columns && j < Row::kWidth; ++j) {
      column_bias_[j / kLanes][j % kLanes] = read_bias<Data>(product_.bias, first_column_ + j);
    }
  }

  [[nodiscard]] Row sums_of(Run run) const {
    return {product_.links + run.first, run.count, static_cast<const Data*>(product_.values), b_,
            b_row_stride_};
  }

  /// Whether the next kLanes runs are adjacent rows.
  static bool fill_a_square(const Runs& runs, int index, int end) {
    for (int i = 0; i < kLanes; ++i) {
      if (index + i == end || runs[index + i].row != runs[index].row + i) return false;
    }
    return true;
  }

  void make_square(int index) const {
    Value sums[kLanes * kVectors];
#pragma nounroll
    for (int i = 0; i < kLanes; ++i) {
      const Row row = sums_of(product_.runs[index + i]);
      for (int j = 0; j < kVectors; ++j) sums[i * kVectors + j] = row.sums()[j];
    }
    store_by_columns(sums, product_.runs[index].row, kLanes);
  }

  [[nodiscard]] Value result(Value sum, i64 row, int vector) const {
    if (Config::kBias == BiasAxis::rows) sum += read_bias<Data>(product_.bias, row);
    if (Config::kBias == BiasAxis::columns) sum += column_bias_[vector];
    return activate<Config::kActivation>(sum);
  }

  /// Null unless the panel's part of this row of c is whole cache lines.
  [[nodiscard]] Data* whole_lines(i64 row) const {
    const Matrix& c = product_.c;
    if (Row::kWidth * sizeof(Data) % kCacheLineBytes != 0 || c.column_stride != 1) return nullptr;
    if (row >= c.rows || first_column_ + Row::kWidth > c.columns) return nullptr;
    Data* start = address_in<Data>(c, row, first_column_);
    return bit_cast<u64>(start) % kCacheLineBytes == 0 ? start : nullptr;
  }

  void store_by_rows(const Value* sums, i64 first_row) const {
    for (i64 row = first_row; row < first_row + kTile; ++row) {
      Data* lines = Config::kBypassCache ? whole_lines(row) : nullptr;
#pragma nounroll
      for (int vector = 0; vector < kVectors; ++vector) {
        const Value value = result(*sums++, row, vector);
        if (lines != nullptr) {
          store_lanes<kLanes, true>(lines + vector * kLanes, value);
        } else {
          store_in_row<Data, kLanes>(product_.c, row, first_column_ + vector * kLanes, value);
        }
      }
    }
  }

  void store_by_columns(const Value* sums, i64 first_row, int rows) const {
#pragma nounroll
    for (int vector = 0; vector < kVectors; ++vector) {
#pragma nounroll
      for (int row = 0; row < rows; row += kLanes) {
        Value lines[kLanes];
#pragma nounroll
        for (int i = 0; i < kLanes; ++i) {
          lines[i] = result(sums[(row + i) * kVectors + vector], first_row + row + i, vector);
        }
        store_square_by_columns<Data, kLanes>(product_.c, first_row + row,
                                              first_column_ + vector * kLanes, lines);
      }
    }
  }

  const SpmmArguments product_;  ///< A copy, so that the compiler knows that no store changes it.
  const float* b_;
  i64 b_row_stride_;
  i64 first_column_;
  Value column_bias_[kVectors]{};
};

}  // namespace structjit::kernels
