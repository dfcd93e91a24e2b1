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
    constexpr int kAtOnce = smallest(kWidth, 32);
    const Matrices& result = jobs.product.result;
    if (Config::kSumsBatch && jobs.partials.data != nullptr) {
      store_accumulator<float, false>(
          sums, one_of<float>(jobs.partials, place_.part * result.count + place_.matrix),
          top() + row, leftmost() + column);
      return;
    }
    if constexpr (kSeries > 1) {
      RoundedPart parts[kWidth / kAtOnce];
#pragma unroll
      for (int i = 0; i < kWidth / kAtOnce; ++i)
        parts[i] = round_part(jobs, sums, i * kAtOnce, row, column);
      store_parts(jobs, parts, row, column);
    } else {
#pragma unroll
      for (int first = 0; first < kWidth; first += kAtOnce) {
        store_accumulator<Data, false>(
            finished<kAtOnce>(jobs, sums, first, top() + row, leftmost() + column),
            one_of<Data>(result, place_.matrix), top() + row, leftmost() + column + first);
      }
    }
  }

  /// `store` in two steps, for the accumulator's columns from `first` on.
  template <int kWidth>
  RoundedPart round_part(const Product& jobs, const AccFragment<kWidth>& sums, int first, int row,
                         int column) const {
    const auto part =
        finished<RoundedPart::kColumns>(jobs, sums, first, top() + row, leftmost() + column);
    return {{to_a_fragment<Data>(part, 0), to_a_fragment<Data>(part, 16)}};
  }

  /// The last of a series reads what was parked, which would stall a mainloop.
  bool may_wait() const { return kSeries == 1 || place_.matrix % kSeries < kSeries - 1; }

  /// Only if it may wait.
  void store_part(const Product& jobs, const RoundedPart& part, int first, int row,
                  int column) const {
    if constexpr (kSeries > 1) {
#pragma unroll
      for (int i = 0; i < part.kCount; ++i)
        __stcg(parked(jobs, place_.matrix % kSeries, first / 16 + i), bit_cast<uint4>(part.at[i]));
      // The operands may have pushed the first members out of the cache.
      if (place_.matrix % kSeries == kSeries - 2 && threadIdx.x % 8 < part.kCount) {
#pragma unroll
        for (int member = 0; member < kSeries - 2; ++member)
          prefetch_to_l2(parked(jobs, member, first / 16 + threadIdx.x % 8));
      }
    } else {
      store_rounded<Data, false, RoundedPart::kCount>(
          part.at, one_of<Data>(jobs.product.result, place_.matrix), top() + row,
          leftmost() + column + first);
    }
  }

  template <int kParts>
  void store_parts(const Product& jobs, const RoundedPart (&parts)[kParts], int row,
                   int column) const {
    if (may_wait()) {
#pragma unroll
      for (int i = 0; i < kParts; ++i)
        store_part(jobs, parts[i], i * RoundedPart::kColumns, row, column);
    } else if constexpr (kSeries > 1) {
      store_interleaved(jobs, parts, top() + row, leftmost() + column);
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

  /// A consumer thread's place for one fragment of a member of the series.
  static uint4* parked(const Product& jobs, int member, int fragment) {
    constexpr int kThreads = 2 * Config::kTile;
    constexpr int kFragments = Config::kColumns / 16;
    return static_cast<uint4*>(jobs.parking) + blockIdx.x * (kSeries - 1) * kFragments * kThreads +
           threadIdx.x + (member * kFragments + fragment) * kThreads;
  }

  template <int kParts>
  void store_interleaved(const Product& jobs, const RoundedPart (&last)[kParts], int row,
                         int column) const {
    constexpr int kFragments = kParts * RoundedPart::kCount;
    // Each round waits for the L2 cache, and a kernel that defers has the registers for fewer.
    constexpr int kAtOnce = smallest(kFragments, (Config::kDefers ? 32 : 16) / kSeries);
    static_assert(16 * kFragments == Config::kColumns);
#pragma unroll
    for (int first = 0; first < kFragments; first += kAtOnce) {
      OperandFragment all[kAtOnce][kSeries];
#pragma unroll
      for (int i = 0; i < kAtOnce * kSeries; ++i) {
        const int fragment = first + i / kSeries;
        all[i / kSeries][i % kSeries] =
            i % kSeries == kSeries - 1
                ? last[fragment / RoundedPart::kCount].at[fragment % RoundedPart::kCount]
                : bit_cast<OperandFragment>(__ldlu(parked(jobs, i % kSeries, fragment)));
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        write_series(jobs.product.result, all[i], row, column + 16 * (first + i));
    }
  }

  /// Each word of a fragment is two adjacent columns, and gives a run of kSeries elements for each.
  /// The stores are streaming ones, which leave what is parked in the cache.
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
        __stcs(reinterpret_cast<uint2*>(to), {runs[0], runs[1]});
      } else {
        __stcs(reinterpret_cast<uint4*>(to), {runs[0], runs[1], runs[2], runs[3]});
      }
      if constexpr (kSeries == 8) {
        if (c + 1 < static_cast<int>(result.columns)) {
          __stcs(reinterpret_cast<uint4*>(to + result.column_stride),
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
