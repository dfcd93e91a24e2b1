#pragma once

#include "butterfly/cpu/hadamard.hpp"
#include "butterfly/kronecker/factor.hpp"

namespace structjit::kernels {

/// The product with Sylvester's matrix within each of a row's kOrder segments, and then with the
/// factor across them. Where a segment is shorter than a vector, kRows rows share one.
template <class Config>
class KroneckerHadamard : Hadamard<Config> {
  using Segment = Hadamard<Config>;
  using typename Segment::Data;
  using typename Segment::Real;
  using typename Segment::Value;
  static constexpr int kOrder = Config::kOrder;
  static constexpr int kPositions = Segment::kPositions;
  static constexpr int kWidth = Config::kWidth;
  static constexpr int kRows = Config::kRows;

 public:
  using Arguments = KroneckerArguments;

  // The arguments are copied so that the compiler knows that no store changes them.
  static void run(const Arguments arguments, i64 part) {
    const i64 groups = (arguments.rows + kRows - 1) / kRows;
    const i64 share = (groups + arguments.parts - 1) / arguments.parts * kRows;
    const i64 end = smallest((part + 1) * share, arguments.rows);
    for (i64 row = part * share; row < end; row += kRows) {
      if constexpr (kRows == 1) {
        transform_row(arguments, row,
                      static_cast<Value*>(arguments.work) + part * kOrder * kPositions);
      } else {
        transform_rows(arguments, row, smallest<i64>(end - row, kRows));
      }
    }
  }

 private:
  [[gnu::always_inline]] static void transform_row(const Arguments& arguments, i64 row,
                                                   Value* work) {
#pragma nounroll
    for (int segment = 0; segment < kOrder; ++segment) {
      HadamardArguments own = arguments;
      own.input.data = Segment::address(arguments.input, 0, segment * kPositions);
      Segment::template take_rounds<false>(own, row, work + segment * kPositions);
    }
#pragma nounroll
    for (int position = 0; position < kPositions; ++position) {
      multiply(arguments, work + position, [&](int i, Value result) {
        Segment::store(arguments.output, row, i * kPositions + position, result);
      });
    }
  }

  [[gnu::always_inline]] static void transform_rows(const Arguments& arguments, i64 first,
                                                    int count) {
    constexpr int kLanes = kRows * kWidth;
    using Lanes = Vector<Real, kLanes>;
    Data tile[kOrder][kLanes];
    const auto for_each_segment = [&](const Rows& tensor, const auto& copy) {
      const i64 stride = Config::kUnitStride ? 1 : tensor.stride;
#pragma nounroll
      for (int row = 0; row < count; ++row) {
#pragma unroll 4
        for (int segment = 0; segment < kOrder; ++segment) {
          Data* in_tensor = Segment::address(tensor, first + row, segment);
#pragma unroll
          for (int i = 0; i < kWidth; ++i)
            copy(tile[segment][row * kWidth + i], in_tensor[i * stride]);
        }
      }
    };
    if (count < kRows) __builtin_memset(tile, 0, sizeof(tile));
    for_each_segment(arguments.input, [](Data& staged, Data given) { staged = given; });
    Lanes work[kOrder];
#pragma nounroll
    for (int segment = 0; segment < kOrder; ++segment) {
      work[segment] = Segment::template within_lanes<1>(load_lanes<kLanes>(tile[segment]),
                                                        IndicesBelow<kLanes>());
    }
    multiply(arguments, work, [&](int i, Lanes result) { store_lanes<kLanes>(tile[i], result); });
    for_each_segment(arguments.output, [](Data staged, Data& result) { result = staged; });
  }

  /// The factor times one position of every segment. `write` takes each row's scaled result.
  template <class Lanes, class Write>
  [[gnu::always_inline]] static void multiply(const Arguments& arguments, const Lanes* inputs,
                                              const Write& write) {
    const auto store = [&](int i, Lanes sum) {
      write(i, sum * static_cast<Real>(arguments.scale));
    };
    if constexpr (Config::kHasTable) {
      constexpr int kChunk = smallest(table_chunk(kOrder), Config::kSums);
      constexpr int kPitch = table_pitch(kOrder);
      const auto* table = static_cast<const Real*>(arguments.table);
#pragma nounroll
      for (int first = 0; first < kOrder; first += kChunk) {
        // A last chunk overlaps the one before, rather than leave the table.
        const int start = smallest(first, kPitch - kChunk);
        Lanes sums[kChunk] = {};
#pragma nounroll
        for (int j = 0; j < kOrder; ++j) {
#pragma unroll
          for (int i = 0; i < kChunk; ++i)
            sums[i] =
                multiply_add(Lanes(table[j * kPitch + start + i]), inputs[j * kPositions], sums[i]);
        }
#pragma unroll
        for (int i = 0; i < kChunk; ++i) {
          if (start + i < kOrder) store(start + i, sums[i]);
        }
      }
    } else {
      Lanes sums[kOrder];
      SignProduct<kOrder, Config::kTransposed>::multiply(
          [&](int j) { return inputs[j * kPositions]; }, sums);
      for (int i = 0; i < kOrder; ++i) store(i, sums[i]);
    }
  }
};

}  // namespace structjit::kernels
