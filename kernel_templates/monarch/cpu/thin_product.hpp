#pragma once

#include "monarch/cpu/lines.hpp"

namespace structjit::kernels {

/// One tile of `few` times the transpose of `many`, which has at most kMostLines rows. Packing
/// would cost more than it saves, since each line of `many` meets only a few others.
///
/// Each method calls `write(row of few, row of many, sum)`.
template <class Data, int kLanes, int kMostLines>
class ThinProduct {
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

}  // namespace structjit::kernels
