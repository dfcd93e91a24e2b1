#pragma once

#include "common/cpu/access.hpp"
#include "common/cpu/entry.hpp"
#include "monarch/product.hpp"

namespace structjit::kernels {

/// Takes any strides. Both sides are packed with the depth outermost, a chunk of it at a time.
template <class Config>
class StridedProduct {
  using Data = typename Config::Data;
  using Real = RealOf<Data>;
  static constexpr int kLanes = Config::kLanes;
  using Value = Lanes<Data, kLanes>;
  static constexpr int kTile = kVectorsInTile * kLanes;
  static constexpr int kChunk = kIsComplex<Data> ? 32 : 64;
  /// The sums in registers are kRows by two vectors.
  static constexpr int kRows = Config::kRegisters / (kIsComplex<Data> ? 8 : 4);
  static constexpr int kFewLines = 4;
  using Line = Value[kVectorsInTile];

 public:
  using Arguments = ProductJobs;

  static void run(const Arguments& jobs, i64 block) {
    const ProductArguments& product = jobs.product;
    const ProductJobs::Place place = jobs.place_of(static_cast<u32>(block), 1);
    const i64 top = i64{place.row_tile} * kTile;
    const i64 left = i64{place.column_tile} * kTile;
    const i64 first = place.part * jobs.part_depth;
    const i64 depth = smallest(jobs.part_depth, product.depth() - first);
    const int rows = smallest<i64>(product.result.rows - top, kTile);
    const int columns = smallest<i64>(product.result.columns - left, kTile);
    const Matrix by_rows = part_of(product.left, place.matrix, top, rows, first, depth);
    const Matrix by_columns = part_of(product.right, place.matrix, left, columns, first, depth);
    const auto write = [&](int row, int column, Wide<Data> sum) {
      write_sum<Data>(jobs, place, top + row, left + column, sum);
    };
    if (!product.conjugates_left && !product.conjugates_right) {
      if (rows <= kFewLines && by_columns.column_stride == 1)
        return by_dot_products(by_rows, by_columns, write);
      if (columns <= kFewLines && by_rows.column_stride == 1)
        return by_dot_products(by_columns, by_rows,
                               [&](int c, int r, auto sum) { write(r, c, sum); });
    }

    Line sums[kTile] = {};
    by_packing(sums, by_rows, product.conjugates_left, by_columns, product.conjugates_right);
    const Matrices& result = product.result;
    const bool is_plain =
        jobs.partials.data == nullptr && product.bias.data == nullptr && result.column_stride == 1;
    for (int row = 0; row < rows; ++row) {
      int column = 0;
      for (; is_plain && column + kLanes <= columns; column += kLanes) {
        store_lanes<kLanes>(
            static_cast<Data*>(result.data) + result.offset(place.matrix, top + row, left + column),
            sums[row][column / kLanes]);
      }
      for (; column < columns; ++column) write(row, column, element_of(sums[row], column));
    }
  }

 private:
  static Matrix part_of(const Matrices& side, int matrix, i64 first, int extent, i64 first_depth,
                        i64 depth) {
    return {static_cast<Data*>(side.data) + side.offset(matrix, first, first_depth), extent, depth,
            side.row_stride, side.column_stride};
  }

  /// Reads memory, where a lane of a value in registers would need a shuffle.
  static Wide<Data> element_of(const Line& line, int index) {
    const Real* real = reinterpret_cast<const Real*>(&line[index / kLanes]) + index % kLanes;
    if constexpr (kIsComplex<Data>) {
      return {real[0], real[kLanes]};
    } else {
      return real[0];
    }
  }

  /// `count` strided elements, and then zeros.
  static Value gather(const Data* first, i64 stride, i64 count) {
    if (stride == 1 && count >= kLanes) return load_lanes<kLanes>(first);
    if (count <= 0) return Value(0);
    Data staged[kLanes];
    stage(staged, 1, kLanes, first, stride, count, Data{});
    return load_lanes<kLanes>(staged);
  }

  /// Packing would cost more than it saves, since each line of `many` meets only a few others.
  template <class Write>
  static void by_dot_products(const Matrix& few, const Matrix& many, const Write& write) {
    constexpr int kVectors = 64;
    const auto at = [](const Matrix& side, int line, i64 depth) {
      const Data* first =
          static_cast<const Data*>(side.data) + line * side.row_stride + depth * side.column_stride;
      return gather(first, side.column_stride, side.columns - depth);
    };
    for (int i = 0; i < few.rows; ++i) {
      Value sums[kTile] = {};
      for (i64 first = 0; first < few.columns; first += kVectors * kLanes) {
        const int count = smallest<i64>((few.columns - first + kLanes - 1) / kLanes, kVectors);
        Value factors[kVectors];
        for (int v = 0; v < count; ++v) factors[v] = at(few, i, first + v * kLanes);
        for (int j = 0; j < many.rows; ++j) {
          Value sum(0);
          for (int v = 0; v < count; ++v)
            sum = multiply_add(factors[v], at(many, j, first + v * kLanes), sum);
          sums[j] = sums[j] + sum;
        }
      }
      for (int j = 0; j < many.rows; ++j) {
        Wide<Data> total(0);
        for (int lane = 0; lane < kLanes; ++lane) total = total + get_lane(sums[j], lane);
        write(i, j, total);
      }
    }
  }

  static void by_packing(Line* sums, const Matrix& left, bool conjugates_left, const Matrix& right,
                         bool conjugates_right) {
    Line by_rows[kChunk];
    Line by_columns[kChunk];
    for (i64 first = 0; first < left.columns; first += kChunk) {
      const int depth = smallest<i64>(left.columns - first, kChunk);
      pack(by_rows, part_of(left, 0, 0, left.rows, first, depth), conjugates_left);
      pack(by_columns, part_of(right, 0, 0, right.rows, first, depth), conjugates_right);
      for (int row = 0; row < left.rows; row += kRows) {
        for (int vector = 0; vector * kLanes < right.rows; vector += 2)
          add_products(sums, by_rows, row, by_columns, vector, depth);
      }
    }
  }

  static void pack(Line* lines, const Matrix& side, bool conjugates) {
    const bool transposes = side.column_stride == 1 && side.row_stride != 1;
    for (int vector = 0; vector < kVectorsInTile; ++vector) {
      const int row = vector * kLanes;
      for (int depth = 0; depth < side.columns; depth += kLanes) {
        const Data* corner = static_cast<const Data*>(side.data) + row * side.row_stride +
                             depth * side.column_stride;
        Value square[kLanes];
        for (int i = 0; i < kLanes; ++i) {
          square[i] = transposes ? gather(corner + i * side.row_stride, 1,
                                          row + i < side.rows ? side.columns - depth : 0)
                                 : gather(corner + i * side.column_stride, side.row_stride,
                                          depth + i < side.columns ? side.rows - row : 0);
        }
        if (transposes && row < side.rows) transpose<kLanes>(square);
        for (int i = 0; i < kLanes; ++i)
          lines[depth + i][vector] = conjugates ? conjugate(square[i]) : square[i];
      }
    }
  }

  static void add_products(Line* sums, const Line* by_rows, int row, const Line* by_columns,
                           int vector, int depth) {
    Value own[kRows][2] = {};
    for (int k = 0; k < depth; ++k) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const Value factor = broadcast<Value>(element_of(by_rows[k], row + i));
#pragma unroll
        for (int j = 0; j < 2; ++j)
          own[i][j] = multiply_add(factor, by_columns[k][vector + j], own[i][j]);
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * kRows; ++i) {
      Value& sum = sums[row + i / 2][vector + i % 2];
      sum = sum + own[i / 2][i % 2];
    }
  }
};

}  // namespace structjit::kernels
