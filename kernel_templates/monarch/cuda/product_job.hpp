#pragma once

#include "kit/epilogue/store_accumulator.hpp"
#include "kit/gemm/job.hpp"
#include "monarch/arguments.hpp"

namespace structjit::kernels {

/// One job of a batched product.
///
/// The results of a Monarch matrix's second factor interleave, element by element. So a block makes
/// the same tile of kSeries adjacent ones. Each thread parks its rounded sums in scratch, which
/// stays in the L2 cache, until it has them all and can write whole packs.
template <class Config>
class ProductJob : public PlainJob {
  using Data = typename Config::Data;
  static constexpr int kDepth = Config::kDepth;

 public:
  using Product = ProductJobs;
  using Left = OperandOf<Data, Config::kTile, kDepth, Config::kLeftDepthInLine>;
  using Right = OperandOf<Data, Config::kColumns, kDepth, Config::kRightDepthInLine>;
  static constexpr bool kBatched = true;
  static constexpr int kSeries = Config::kSeries;

  ProductJob(const Product& jobs, u32 job) : place_(jobs.place_of(job, kSeries)) {
    const i64 rest = jobs.product.depth() - place_.part * jobs.part_depth;
    steps_ = (static_cast<int>(smallest(rest, jobs.part_depth)) + kDepth - 1) / kDepth;
  }

  int steps() const { return steps_; }

  void move_to(const Product& jobs, int step) {
    depth_ = place_.part * static_cast<int>(jobs.part_depth) + step * kDepth;
  }

  Corner left() const { return corner_of<Left>(top(), depth_, place_.matrix); }
  Corner right(int /*piece*/) const { return corner_of<Right>(leftmost(), depth_, place_.matrix); }

  template <int kWidth>
  void store(const Product& jobs, Strip<kWidth>& sums, int row, int column) const {
    row += top();
    column += leftmost();
    const Matrices& result = jobs.product.result;
    if (Config::kSumsBatch && jobs.partials.data != nullptr) {
      store_strip<float, false>(
          sums, one_of<float>(jobs.partials, place_.part * result.count + place_.matrix), row,
          column);
      return;
    }
    if constexpr (kSeries > 1) {
      store_interleaved(jobs, sums, row, column);
    } else {
      constexpr int kAtOnce = smallest(kWidth, 32);
#pragma unroll
      for (int first = 0; first < kWidth; first += kAtOnce) {
        store_strip<Data, false>(finished<kAtOnce>(jobs, sums, first, row, column),
                                 one_of<Data>(result, place_.matrix), row, column + first);
      }
    }
  }

 private:
  int top() const { return place_.row_tile * Config::kTile; }
  int leftmost() const { return place_.column_tile * Config::kColumns; }

  template <class T>
  static Matrix one_of(const Matrices& all, i64 matrix) {
    Matrix one = all;
    one.data = static_cast<T*>(all.data) + matrix * all.stride;
    return one;
  }

  /// The sums from column `first` of a strip on, with any bias.
  template <int kAtOnce, int kWidth>
  Strip<kAtOnce> finished(const Product& jobs, const Strip<kWidth>& sums, int first, int row,
                          int column) const {
    Strip<kAtOnce> part = sums.template columns_from<kAtOnce>(first);
    const Matrices& bias = jobs.product.bias;
    if (Config::kSumsBatch || bias.data == nullptr) return part;
    const Data* own = static_cast<const Data*>(bias.data) + place_.matrix * bias.stride;
    const int features = Config::kRowsAreBatch ? bias.columns : bias.rows;
    const i64 stride = Config::kRowsAreBatch ? bias.column_stride : bias.row_stride;
#pragma unroll
    for (int i = 0; i < part.kCount; ++i) {
      const int feature =
          Config::kRowsAreBatch ? column + first + part.column_of(i) : row + part.row_of(i);
      part.at[i] += widen(own[smallest(feature, features - 1) * stride]);
    }
    return part;
  }

  template <int kWidth>
  void store_interleaved(const Product& jobs, const Strip<kWidth>& sums, int row,
                         int column) const {
    constexpr int kSquares = kWidth / 16;
    constexpr int kAtOnce = smallest(kSquares, 16 / kSeries);
    Square last[kSquares];
#pragma unroll
    for (int i = 0; i < kSquares; ++i)
      last[i] = square_of<Data>(finished<16>(jobs, sums, 16 * i, row, column), 0);

    constexpr int kThreads = Config::kTile * Config::kColumns / (8 * kSquares);
    uint4* parking = static_cast<uint4*>(jobs.parking) +
                     blockIdx.x * (kSeries - 1) * kSquares * kThreads + threadIdx.x;
    const auto parked = [&](int member, int i) {
      return parking + (member * kSquares + i) * kThreads;
    };
    const int member = place_.matrix % kSeries;
    if (member < kSeries - 1) {
#pragma unroll
      for (int i = 0; i < kSquares; ++i) __stcg(parked(member, i), bit_cast<uint4>(last[i]));
      return;
    }
#pragma unroll
    for (int first = 0; first < kSquares; first += kAtOnce) {
      Square all[kAtOnce][kSeries];
#pragma unroll
      for (int i = 0; i < kAtOnce * kSeries; ++i) {
        const int square = first + i / kSeries;
        all[i / kSeries][i % kSeries] = i % kSeries == kSeries - 1
                                            ? last[square]
                                            : bit_cast<Square>(__ldcg(parked(i % kSeries, square)));
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        write_series(jobs.product.result, all[i], row, column + 16 * (first + i));
    }
  }

  /// Each word of a Square is two adjacent columns, and gives a run of kSeries elements for each.
  void write_series(const Matrices& result, const Square (&squares)[kSeries], int row,
                    int column) const {
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      u32 runs[kSeries];
#pragma unroll
      for (int i = 0; i < kSeries; ++i) {
        const int member = 2 * i % kSeries;
        runs[i] = __byte_perm(squares[member].words[word], squares[member + 1].words[word],
                              2 * i < kSeries ? 0x5410 : 0x7632);
      }
      const int r = row + Strip<16>::row_of(2 * word);
      const int c = column + Strip<16>::column_of(2 * word);
      if (r >= static_cast<int>(result.rows) || c >= static_cast<int>(result.columns)) continue;
      Data* to =
          static_cast<Data*>(result.data) + result.offset(place_.matrix - (kSeries - 1), r, c);
      if constexpr (kSeries == 2) {
        __stwb(reinterpret_cast<uint2*>(to), {runs[0], runs[1]});
      } else {
        __stwb(reinterpret_cast<uint4*>(to), {runs[0], runs[1], runs[2], runs[3]});
      }
      if constexpr (kSeries == 8) {
        if (c + 1 < static_cast<int>(result.columns)) {
          __stwb(reinterpret_cast<uint4*>(to + result.column_stride),
                 {runs[4], runs[5], runs[6], runs[7]});
        }
      }
    }
  }

  ProductJobs::Place place_;
  int steps_;
  int depth_ = 0;
};

}  // namespace structjit::kernels
