#pragma once

#include "kit/cpu/matrix_access.hpp"
#include "kit/simd/bfloat_pairs.hpp"

namespace structjit::kernels {

/// One tile of `left` times the transpose of `right`, a chunk of the depth at a time. The right
/// side is packed with the depth outermost, and serves every band of the left one. A band is only
/// read an element at a time, so it is copied as it lies. With kPairs, a step of the depth is two
/// terms.
template <class Data, int kLanes, int kVectorsInTile, int kRegisters, bool kPairs>
class PackedGemm {
  using Value = Lanes<Data, kLanes>;
  static constexpr int kSide = kVectorsInTile * kLanes;
  static constexpr int kChunk = 64;
  static constexpr int kTerms = kPairs ? 2 : 1;
  static constexpr int kFewTerms = 4;
  /// The sums in registers are kRows by two vectors.
  static constexpr int kRows = kRegisters / (kIsComplex<Data> ? 8 : 4);
  static_assert(kSide % kRows == 0);

 public:
  using Line = Value[kVectorsInTile];

  /// `sums` has room for the rows of `left`, rounded up to whole bands.
  static void multiply(Line* sums, const Matrix& left, bool conjugates_left, const Matrix& right,
                       bool conjugates_right) {
    Line packed[kChunk];
    alignas(Value) Wide<Data> band[kSide * kChunk];
    constexpr int kDepth = kTerms * kChunk;
    for (i64 first = 0; first == 0 || first < left.columns; first += kDepth) {
      pack(packed, part_of<Data>(right, 0, kSide, first, kDepth), conjugates_right);
      if (!kPairs && left.columns <= kFewTerms)
        return by_outer_products(sums, left, conjugates_left, packed, right.rows);
      for (int top = 0; top < left.rows; top += kSide) {
        const Matrix own = part_of<Data>(left, top, kSide, first, kDepth);
        const Matrix next = top + kSide < left.rows
                                ? part_of<Data>(left, top + kSide, kSide, first, kDepth)
                                : part_of<Data>(left, 0, kSide, first + kDepth, kDepth);
        const Operands operands{band, packed, own.rows, right.rows, steps_in(own), first > 0, next};
        const i64 whole_rows = (own.rows + kRows - 1) / kRows * kRows;
        if (own.row_stride == 1 && own.column_stride != 1) {
          copy<kSide, true>(band, own, operands.depth, whole_rows, conjugates_left);
          add_band<1, kSide>(sums + top, operands);
        } else {
          copy<kChunk, false>(band, own, whole_rows, operands.depth, conjugates_left);
          add_band<kChunk, 1>(sums + top, operands);
        }
      }
    }
  }

 private:
  struct Operands {
    const Wide<Data>* band;
    const Line* packed;
    i64 rows;
    i64 columns;
    i64 depth;
    bool adds;
    Matrix next_band;
  };

  static i64 steps_in(const Matrix& side) { return (side.columns + kTerms - 1) / kTerms; }

  /// The steps of one row from `step` on, with zeros beyond the side.
  [[gnu::always_inline]] static Value along_depth(const Matrix& side, i64 row, i64 step) {
    const Data* first = element_at<Data>(side, row, kTerms * step);
    const i64 count = row < side.rows ? side.columns - kTerms * step : 0;
    if constexpr (kPairs) {
      if (side.column_stride != 1 || count >= 2 * kLanes)
        return load_pairs<kLanes>(first, side.column_stride, count);
      const Value low = gather<kLanes>(first, 1, count);
      const Value high = gather<kLanes>(first + kLanes, 1, count - kLanes);
      return pair_up(unzip<0>(low, high, IndicesBelow<kLanes>()),
                     unzip<1>(low, high, IndicesBelow<kLanes>()));
    } else {
      return gather<kLanes>(first, side.column_stride, count);
    }
  }

  /// One step of the rows from `row` on, likewise.
  [[gnu::always_inline]] static Value across_rows(const Matrix& side, i64 row, i64 step) {
    const auto term = [&](i64 k) {
      return gather<kLanes>(element_at<Data>(side, row, k), side.row_stride,
                            k < side.columns ? side.rows - row : 0);
    };
    if constexpr (kPairs) {
      return pair_up(term(2 * step), term(2 * step + 1));
    } else {
      return term(step);
    }
  }

  /// The parts are loaded one by one, since to shuffle a pair would take a multiplier's turn.
  [[gnu::always_inline]] static Value spread(const Wide<Data>& element) {
    if constexpr (kIsComplex<Data>) {
      return {element.re, element.im};
    } else {
      return element;
    }
  }

  /// Takes the left side where it lies, since its few terms would not pay for a copy.
  [[gnu::noinline]] static void by_outer_products(Line* __restrict sums, const Matrix left,
                                                  bool conjugates_left, const Line* packed,
                                                  i64 columns) {
    for (int row = 0; row < left.rows; ++row) {
      Line own = {};
#pragma nounroll
      for (int k = 0; k < left.columns; ++k) {
        const Value factor = broadcast<Value>(widen(*element_at<Data>(left, row, k)));
#pragma unroll
        for (int j = 0; j < kVectorsInTile; ++j) {
          if (j * kLanes < columns)
            own[j] =
                multiply_add(conjugates_left ? conjugate(factor) : factor, packed[k][j], own[j]);
        }
      }
#pragma unroll
      for (int j = 0; j < kVectorsInTile; ++j) sums[row][j] = own[j];
    }
  }

  /// Fills `lines` lines of `length`, which are the side's rows unless `kBySteps`.
  template <int kPitch, bool kBySteps>
  [[gnu::noinline]] static void copy(Wide<Data>* __restrict to, const Matrix side, i64 lines,
                                     i64 length, bool conjugates) {
    for (int line = 0; line < lines; ++line) {
      for (int i = 0; i < length; i += kLanes) {
        const Value value = kBySteps ? across_rows(side, i, line) : along_depth(side, line, i);
        store_lanes<kLanes>(to + line * kPitch + i, conjugates ? conjugate(value) : value);
      }
    }
  }

  [[gnu::noinline]] static void pack(Line* __restrict lines, const Matrix side, bool conjugates) {
    if (side.column_stride == 1 && side.row_stride != 1) {
      for (int row = 0; row < side.rows; row += kLanes) {
        for (int k = 0; k < steps_in(side); k += kLanes) {
          Value square[kLanes];
#pragma unroll
          for (int i = 0; i < kLanes; ++i) {
            const i64 own = smallest<i64>(row + i, side.rows - 1);
            square[i] = along_depth(side, own, k);
          }
          transpose<kLanes>(square);
#pragma unroll
          for (int i = 0; i < kLanes; ++i)
            lines[k + i][row / kLanes] = conjugates ? conjugate(square[i]) : square[i];
        }
      }
      return;
    }
    for (int k = 0; k < steps_in(side); ++k) {
      for (int row = 0; row < side.rows; row += kLanes) {
        const Value value = across_rows(side, row, k);
        lines[k][row / kLanes] = conjugates ? conjugate(value) : value;
      }
    }
  }

  template <int kRowPitch, int kDepthPitch>
  [[gnu::noinline]] static void add_band(Line* sums, const Operands operands) {
    constexpr int kPatches = kSide / kRows * kVectorsInTile / 2;
    Prefetcher<Data> ahead(operands.next_band);
    for (int row = 0; row < operands.rows; row += kRows) {
      for (int vector = 0; vector * kLanes < operands.columns; vector += 2) {
        ahead.ask((kChunk + kPatches - 1) / kPatches);
        (vector + 1) * kLanes < operands.columns
            ? add_patch<kRowPitch, kDepthPitch, 2>(sums, operands, row, vector)
            : add_patch<kRowPitch, kDepthPitch, 1>(sums, operands, row, vector);
      }
    }
  }

  template <int kRowPitch, int kDepthPitch, int kVectors>
  [[gnu::always_inline]] static void add_patch(Line* sums, const Operands& operands, int row,
                                               int vector) {
    Value own[kRows][kVectors] = {};
#pragma nounroll
    for (int k = 0; k < operands.depth; ++k) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const Value factor = spread(operands.band[i64{row + i} * kRowPitch + i64{k} * kDepthPitch]);
#pragma unroll
        for (int j = 0; j < kVectors; ++j)
          own[i][j] = add_terms<kPairs>(factor, operands.packed[k][vector + j], own[i][j]);
      }
    }
#pragma unroll
    for (int i = 0; i < kRows * kVectors; ++i) {
      Value& sum = sums[row + i / kVectors][vector + i % kVectors];
      const Value part = own[i / kVectors][i % kVectors];
      sum = operands.adds ? sum + part : part;
    }
  }
};

}  // namespace structjit::kernels
