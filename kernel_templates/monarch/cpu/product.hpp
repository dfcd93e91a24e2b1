#pragma once

#include "kit/cpu/entry.hpp"
#include "monarch/cpu/packed_product.hpp"
#include "monarch/cpu/thin_product.hpp"
#include "monarch/product.hpp"

namespace structjit::kernels {

/// Takes any strides.
template <class Config>
class StridedProduct {
  using Data = typename Config::Data;
  static constexpr int kLanes = Config::kLanes;
  using Value = Lanes<Data, kLanes>;
  using Packed = PackedProduct<Data, kLanes, Config::kRegisters>;
  using Line = typename Packed::Line;
  static constexpr int kTileRows = Config::kTileRows;
  static constexpr int kTileColumns = kVectorsInTile * kLanes;
  using Thin = ThinProduct<Data, kLanes, kTileRows>;

 public:
  using Arguments = ProductJobs;

  static void run(const Arguments& jobs, i64 block) {
    const ProductArguments& product = jobs.product;
    const ProductJobs::Place place = jobs.place_of(static_cast<u32>(block));
    const i64 top = i64{place.row_tile} * kTileRows;
    const i64 left = i64{place.column_tile} * kTileColumns;
    const i64 first = place.part * jobs.k_per_split;
    const i64 depth = smallest(jobs.k_per_split, product.depth() - first);
    const int rows = smallest<i64>(product.result.rows - top, kTileRows);
    const int columns = smallest<i64>(product.result.columns - left, kTileColumns);
    const Matrix by_rows =
        part_of<Data>(one_of(product.left, place.matrix), top, rows, first, depth);
    const Matrix by_columns =
        part_of<Data>(one_of(product.right, place.matrix), left, columns, first, depth);

    const auto write = [&](int row, int column, Wide<Data> sum) {
      write_sum<Data>(jobs, place, top + row, left + column, sum);
    };
    const typename Thin::Side down{by_rows, product.conjugates_left};
    const typename Thin::Side across{by_columns, product.conjugates_right};
    if (Thin::multiply(down, across, write) ||
        Thin::multiply(across, down, [&](int c, int r, auto sum) { write(r, c, sum); }))
      return;

    Line sums[kTileRows];
    Packed::multiply(sums, by_rows, product.conjugates_left, by_columns, product.conjugates_right);
    if (product.bias.data != nullptr && place.part == 0)
      add_bias(sums, part_of<Data>(one_of(product.bias, place.matrix), top, rows, left, columns),
               rows, columns);
    if (jobs.partials.data == nullptr) {
      store<Data>(sums,
                  part_of<Data>(one_of(product.result, place.matrix), top, rows, left, columns));
    } else {
      const i64 matrix = place.part * product.result.count + place.matrix;
      store<Wide<Data>>(sums, part_of<Wide<Data>>(one_of<Wide<Data>>(jobs.partials, matrix), top,
                                                  rows, left, columns));
    }
  }

 private:
  template <class T = Data>
  static Matrix one_of(const Matrices& all, i64 matrix) {
    Matrix one = all;
    one.data = static_cast<T*>(all.data) + matrix * all.stride;
    return one;
  }

  static void add_bias(Line* sums, const Matrix& bias, int rows, int columns) {
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < columns; column += kLanes) {
        const Data* first = element_at<Data>(bias, row, column);
        Value& sum = sums[row][column / kLanes];
        sum = sum + (bias.column_stride == 0
                         ? broadcast<Value>(widen(*first))
                         : gather<kLanes>(first, bias.column_stride, columns - column));
      }
    }
  }

  template <class T>
  static void store(const Line* sums, const Matrix tile) {
    Prefetcher<T> ahead(tile);
    ahead.ask(8);
    for (int row = 0; row < tile.rows; ++row) {
      ahead.ask(1);
      for (int column = 0; column < tile.columns; column += kLanes) {
        scatter<kLanes>(element_at<T>(tile, row, column), tile.column_stride,
                        static_cast<int>(tile.columns) - column, sums[row][column / kLanes]);
      }
    }
  }
};

}  // namespace structjit::kernels
