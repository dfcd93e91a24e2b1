#pragma once

#include "kit/epilogue/store_accumulator.hpp"
#include "kit/gemm/arguments.hpp"
#include "kit/gemm/job.hpp"
#include "monarch/cuda/addressing.hpp"

namespace structjit::kernels {

/// One job of a batched GEMM, perhaps with split-K.
///
/// The results of a Monarch matrix's second factor interleave, element by element. So a block makes
/// the same tile of kSeries adjacent ones. Each thread parks its rounded accumulators in scratch,
/// which stays in the L2 cache, until it has them all and can write whole vectors.
template <class Config>
class ProductJob : public PlainJob {
  using Data = typename Config::Data;
  static constexpr int kTileK = Config::kTileK;

 public:
  using Product = ArgumentsOf<Config, GemmJobs>;
  using OperandA = SmemOperandOf<Data, Config::kTile, kTileK, Config::kAKMajor>;
  using OperandB = SmemOperandOf<Data, Config::kColumns, kTileK, Config::kBKMajor>;
  static constexpr bool kBatched = true;
  static constexpr int kSeries = Config::kSeries;

  ProductJob(const Product& jobs, u32 job) : place_(jobs.place_of(job, kSeries)) {
    const i64 rest = jobs.product.depth() - place_.part * jobs.k_per_split;
    steps_ = (static_cast<int>(smallest(rest, jobs.k_per_split)) + kTileK - 1) / kTileK;
  }

  int steps() const { return steps_; }

  void move_to(const Product& jobs, int step) {
    k_ = place_.part * static_cast<int>(jobs.k_per_split) + step * kTileK;
  }

  Coord a_coord() const { return coord_of<OperandA>(top(), k_, place_.matrix); }
  Coord b_coord(int /*piece*/) const { return coord_of<OperandB>(leftmost(), k_, place_.matrix); }

  template <int kWidth>
  void store(const Product& jobs, AccFragment<kWidth>& sums, int row, int column) const {
    row += top();
    column += leftmost();
    const Matrices& result = jobs.product.result;
    if (Config::kSumsBatch && jobs.partials.data != nullptr) {
      store_accumulator<float, false>(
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
        store_accumulator<Data, false>(finished<kAtOnce>(jobs, sums, first, row, column),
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

  /// The accumulator from column `first` on, with any bias and then any epilogue.
  template <int kAtOnce, int kWidth>
  AccFragment<kAtOnce> finished(const Product& jobs, const AccFragment<kWidth>& sums, int first,
                                int row, int column) const {
    AccFragment<kAtOnce> part = biased<kAtOnce>(jobs, sums, first, row, column);
    if constexpr (kHasEpilogue<Config>) {
      const int left = column + first;
      if (is_past_epilogue<Config>(jobs, Config::kRowsAreBatch ? row : left,
                                   Config::kRowsAreBatch ? left : row))
        return part;
#pragma unroll
      for (int i = 0; i < part.kCount; ++i) {
        const int down = row + part.row_of(i);
        const int across = left + part.column_of(i);
        part.at[i] = finish_feature<Config>(jobs, part.at[i], place_.matrix,
                                            Config::kRowsAreBatch ? down : across,
                                            Config::kRowsAreBatch ? across : down);
      }
    }
    return part;
  }

  template <int kAtOnce, int kWidth>
  AccFragment<kAtOnce> biased(const Product& jobs, const AccFragment<kWidth>& sums, int first,
                              int row, int column) const {
    AccFragment<kAtOnce> part = sums.template columns_from<kAtOnce>(first);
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
  void store_interleaved(const Product& jobs, const AccFragment<kWidth>& sums, int row,
                         int column) const {
    constexpr int kFragments = kWidth / 16;
    constexpr int kAtOnce = smallest(kFragments, 16 / kSeries);
    OperandFragment last[kFragments];
#pragma unroll
    for (int i = 0; i < kFragments; ++i)
      last[i] = to_a_fragment<Data>(finished<16>(jobs, sums, 16 * i, row, column), 0);

    constexpr int kThreads = Config::kTile * Config::kColumns / (8 * kFragments);
    uint4* parking = static_cast<uint4*>(jobs.parking) +
                     blockIdx.x * (kSeries - 1) * kFragments * kThreads + threadIdx.x;
    const auto parked = [&](int member, int i) {
      return parking + (member * kFragments + i) * kThreads;
    };
    const int member = place_.matrix % kSeries;
    if (member < kSeries - 1) {
#pragma unroll
      for (int i = 0; i < kFragments; ++i) __stcg(parked(member, i), bit_cast<uint4>(last[i]));
      return;
    }
#pragma unroll
    for (int first = 0; first < kFragments; first += kAtOnce) {
      OperandFragment all[kAtOnce][kSeries];
#pragma unroll
      for (int i = 0; i < kAtOnce * kSeries; ++i) {
        const int fragment = first + i / kSeries;
        all[i / kSeries][i % kSeries] =
            i % kSeries == kSeries - 1
                ? last[fragment]
                : bit_cast<OperandFragment>(__ldcg(parked(i % kSeries, fragment)));
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        write_series(jobs.product.result, all[i], row, column + 16 * (first + i));
    }
  }

  /// Each word of a fragment is two adjacent columns, and gives a run of kSeries elements for each.
  void write_series(const Matrices& result, const OperandFragment (&fragments)[kSeries], int row,
                    int column) const {
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      u32 runs[kSeries];
#pragma unroll
      for (int i = 0; i < kSeries; ++i) {
        const int member = 2 * i % kSeries;
        runs[i] = __byte_perm(fragments[member].words[word], fragments[member + 1].words[word],
                              2 * i < kSeries ? 0x5410 : 0x7632);
      }
      const int r = row + AccFragment<16>::row_of(2 * word);
      const int c = column + AccFragment<16>::column_of(2 * word);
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

  GemmJobs::Place place_;
  int steps_;
  int k_ = 0;
};

}  // namespace structjit::kernels
