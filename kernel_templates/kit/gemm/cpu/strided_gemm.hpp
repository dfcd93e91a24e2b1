#pragma once

#include "kit/cpu/entry.hpp"
#include "kit/gemm/arguments.hpp"
#include "kit/gemm/cpu/packed_gemm.hpp"
#include "kit/numbers.hpp"

namespace structjit::kernels {

/// Adds any bias to one sum of a job, and writes it to the result or to the job's part.
template <class Data>
void write_sum(const GemmJobs& jobs, GemmJobs::Place place, i64 row, i64 column, Wide<Data> sum) {
  const Matrices& result = jobs.product.result;
  const Matrices& bias = jobs.product.bias;
  if (bias.data != nullptr && place.part == 0)
    sum = sum + read_element<Data>(bias.data, bias.offset(place.matrix, row, column), false);
  const bool is_partial = jobs.partials.data != nullptr;
  const Matrices& to = is_partial ? jobs.partials : result;
  write_element<Data>(to.data, to.offset(place.part * result.count + place.matrix, row, column),
                      is_partial, sum);
}

/// One tile of `few` times the transpose of `many`, which has at most kMostLines rows. Packing
/// would cost more than it saves, since each line of `many` meets only a few others.
///
/// Each method calls `write(row of few, row of many, sum)`.
template <class Data, int kLanes, int kMostLines>
class ThinGemm {
  using Value = Lanes<Data, kLanes>;

 public:
  struct Side : Matrix {
    bool conjugates;
  };

  /// False, with nothing written, if neither method suits the sides.
  template <class Write>
  static bool multiply(const Side& few, const Side& many, const Write& write) {
    constexpr int kFewLines = 4;
    if (few.rows > kFewLines || few.columns < kLanes) return false;
    if (many.column_stride == 1) {
      by_dot_products(few, many, write);
    } else if (many.row_stride == 1 && many.rows > kFewLines) {
      by_scaled_columns(few, many, write);
    } else {
      return false;
    }
    return true;
  }

 private:
  /// Adding in two levels keeps the rounding of a long sum small.
  static constexpr int kTermsInPart = 64;

  /// conj(a) b is the conjugate of a conj(b), so `many` is always taken as it is.
  static Value factor_for(const Side& few, const Side& many, Value value) {
    return few.conjugates != many.conjugates ? conjugate(value) : value;
  }
  static Wide<Data> sum_for(const Side& many, Wide<Data> sum) {
    return many.conjugates ? conjugate(sum) : sum;
  }

  template <class Write>
  [[gnu::noinline]] static void by_dot_products(const Side few, const Side many,
                                                const Write& write) {
    const auto at = [](const Matrix& side, int line, i64 depth) {
      return gather<kLanes>(element_at<Data>(side, line, depth), side.column_stride,
                            side.columns - depth);
    };
    for (int i = 0; i < few.rows; ++i) {
      Value sums[kMostLines];
      for (i64 first = 0; first < few.columns; first += kTermsInPart * kLanes) {
        const int count = smallest<i64>((few.columns - first + kLanes - 1) / kLanes, kTermsInPart);
        const int whole = smallest<i64>((few.columns - first) / kLanes, kTermsInPart);
        Value factors[kTermsInPart];
        for (int v = 0; v < count; ++v)
          factors[v] = factor_for(few, many, at(few, i, first + v * kLanes));
        for (int j = 0; j < many.rows; ++j) {
          Value sum = dot(factors, element_at<Data>(many, j, first), whole);
          if (whole < count)
            sum = multiply_add(factors[whole], at(many, j, first + whole * kLanes), sum);
          sums[j] = first == 0 ? sum : sums[j] + sum;
        }
      }
      for (int j = 0; j < many.rows; ++j) {
        Wide<Data> total(0);
        for (int lane = 0; lane < kLanes; ++lane) total = total + get_lane(sums[j], lane);
        write(i, j, sum_for(many, total));
      }
    }
  }

  /// Of `count` vectors, in two chains so that neither waits for its own last sum.
  [[gnu::always_inline]] static Value dot(const Value* factors, const Data* line, int count) {
    const auto add = [&](int v, Value& sum) {
      sum = multiply_add(factors[v], load_lanes<kLanes>(line + v * kLanes), sum);
    };
    Value even(0);
    Value odd(0);
#pragma nounroll
    for (int v = 0; v + 1 < count; v += 2) {
      add(v, even);
      add(v + 1, odd);
    }
    if (count % 2 != 0) add(count - 1, even);
    return even + odd;
  }

  template <class Write>
  [[gnu::noinline]] static void by_scaled_columns(const Side few, const Side many,
                                                  const Write& write) {
    for (int i = 0; i < few.rows; ++i) {
      Value sums[kMostLines / kLanes] = {};
      for (i64 first = 0; first < few.columns; first += kTermsInPart) {
        const int count = smallest<i64>(few.columns - first, kTermsInPart);
        Value factors[kTermsInPart];
        for (int k = 0; k < count; ++k) {
          const Wide<Data> factor = widen(*element_at<Data>(few, i, first + k));
          factors[k] = factor_for(few, many, broadcast<Value>(factor));
        }
        for (int j = 0; j < many.rows; j += kLanes) {
          Value sum(0);
#pragma unroll 2
          for (int k = 0; k < count; ++k) {
            const Value column =
                gather<kLanes>(element_at<Data>(many, j, first + k), 1, many.rows - j);
            sum = multiply_add(factors[k], column, sum);
          }
          sums[j / kLanes] = sums[j / kLanes] + sum;
        }
      }
      for (int j = 0; j < many.rows; ++j)
        write(i, j, sum_for(many, get_lane(sums[j / kLanes], j % kLanes)));
    }
  }
};

/// A batched GEMM of any type, at any strides. A block does one job.
template <class Config>
class StridedGemm {
  using Data = typename Config::Data;
  static constexpr int kLanes = Config::kLanes;
  using Value = Lanes<Data, kLanes>;
  using Packed =
      PackedGemm<Data, kLanes, Config::kVectorsInTile, Config::kRegisters, Config::kPairs>;
  using Line = typename Packed::Line;
  static constexpr int kTileRows = Config::kTileRows;
  static constexpr int kTileColumns = Config::kVectorsInTile * kLanes;
  using Thin = ThinGemm<Data, kLanes, kTileRows>;

 public:
  using Arguments = GemmJobs;

  static void run(const Arguments& jobs, i64 block) {
    const GemmArguments& product = jobs.product;
    const GemmJobs::Place place = jobs.place_of(static_cast<u32>(block));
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
    if constexpr (Config::kThin) {
      if (Thin::multiply(down, across, write) ||
          Thin::multiply(across, down, [&](int c, int r, auto sum) { write(r, c, sum); }))
        return;
    }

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
