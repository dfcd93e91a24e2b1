#pragma once

#include "block_sparse/epilogue.hpp"
#include "kit/epilogue/store_accumulator.hpp"
#include "kit/gemm/job.hpp"

// The two products over whole tiles.
namespace structjit::kernels {

/// Walks along a run of tiles, for one slab of the dense columns.
template <class Config>
class SpmmJob : public PlainJob {
  using Data = typename Config::Data;
  static constexpr int kTile = Config::kTile;
  static constexpr int kDepth = Config::kDepth;
  static constexpr int kStepsInTile = kTile / kDepth;

 public:
  using Product = SlabbedSpmm;
  using Left = OperandOf<Data, kTile, kDepth, !Config::kTransposed>;
  using Right = OperandOf<Data, Config::kColumns, kDepth, Config::kColumnMajor>;

  SpmmJob(const Product& product, u32 job) {
    const u32 jobs_in_band = product.spmm.runs.count * product.band;
    const u32 first_slab = job / jobs_in_band * product.band;
    const u32 slabs = smallest<u32>(product.band, product.slabs - first_slab);
    index_ = job % jobs_in_band / slabs;
    column_ = (first_slab + job % jobs_in_band % slabs) * Config::kColumns;
    run_ = product.spmm.runs[index_];
  }

  int steps() const { return run_.count * kStepsInTile; }

  /// The whole warp calls this for each step in turn, and then asks where the operands are.
  void move_to(const Product& product, int step) {
    const int tile = step / kStepsInTile;
    if (step % (kWarpThreads * kStepsInTile) == 0) {
      fetched_ =
          product.spmm.links[run_.first + smallest<int>(tile + lane_index(), run_.count - 1)];
    }
    link_ = shuffle_from(fetched_, tile % kWarpThreads);
    depth_ = step % kStepsInTile * kDepth;
  }

  Corner left() const {
    const Corner within = corner_of<Left>(0, depth_);
    return {link_.slot * kTile + within.line, within.index};
  }

  Corner right(int /*piece*/) const {
    return corner_of<Right>(column_, link_.column * kTile + depth_);
  }

  /// The strip starts at (`row`, `column`) of the job's result.
  template <int kWidth>
  void store(const Product& product, Strip<kWidth>& sums, int row, int column) const {
    const SpmmArguments& spmm = product.spmm;
    column += column_;
    if (index_ < spmm.runs.piece_count) {
      store_strip<float, false>(sums, spmm.partials, index_ * kTile + row, column);
      return;
    }
    row += run_.row * kTile;
    constexpr int kAtOnce = smallest(kWidth, 32);
#pragma unroll
    for (int first = 0; first < kWidth; first += kAtOnce) {
      Strip<kAtOnce> part = sums.template columns_from<kAtOnce>(first);
#pragma unroll
      for (int i = 0; i < part.kCount; ++i) {
        part.at[i] = finish<Config>(part.at[i], spmm.bias, row + part.row_of(i),
                                    column + first + part.column_of(i));
      }
      if constexpr (Config::kStoresSingly) {
        store_singly(part, spmm.c, row, column + first);
      } else {
        store_strip<Data, Config::kColumnMajor>(part, spmm.c, row, column + first);
      }
    }
  }

 private:
  /// For a matrix of any strides and alignment.
  template <int kWidth>
  static void store_singly(const Strip<kWidth>& strip, const Matrix& to, int top, int left) {
#pragma unroll
    for (int i = 0; i < strip.kCount; ++i) {
      const int row = top + strip.row_of(i);
      const int column = left + strip.column_of(i);
      if (row >= static_cast<int>(to.rows) || column >= static_cast<int>(to.columns)) continue;
      static_cast<Data*>(to.data)[row * to.row_stride + column * to.column_stride] =
          narrow<Data>(strip.at[i]);
    }
  }

  int index_;
  int column_;
  Run run_;
  Link fetched_{};  ///< Each lane holds one of the next links.
  Link link_{};
  int depth_ = 0;
};

/// Makes a group of one block row's tiles, which share their rows of the left matrix.
template <class Config>
class SampledJob : public PlainJob {
  using Data = typename Config::Data;
  static constexpr int kTile = Config::kTile;
  static constexpr int kDepth = Config::kDepth;

 public:
  using Product = PartedSampling;
  using Left = OperandOf<Data, kTile, kDepth, !Config::kColumnMajor>;
  using Right = OperandOf<Data, Config::kColumns, kDepth, !Config::kColumnMajor, kTile>;
  static constexpr int kPieces = Config::kColumns / kTile;

  SampledJob(const Product& product, u32 job) {
    constexpr u32 kJobsInGroup = group_limit(kTile) / kPieces;
    const SampledArguments& sampled = product.sampled;
    const u32 group = job / kJobsInGroup;
    const int skipped = job % kJobsInGroup * kPieces;
    const Run run = sampled.groups[group % sampled.group_count];
    part_ = group / sampled.group_count;
    row_ = run.row * kTile;
    pieces_ = clamp(run.count - skipped, 0, kPieces);
    link_ = sampled.links[run.first + smallest<int>(skipped + lane_index(), run.count - 1)];
    const int depth = smallest(product.part_depth, product.depth - part_ * product.part_depth);
    steps_ = pieces_ == 0 ? 0 : (depth + kDepth - 1) / kDepth;
  }

  int steps() const { return steps_; }

  /// The rest of the Right operand is not filled, and the sums that it makes are dropped.
  int pieces() const { return pieces_; }

  void move_to(const Product& product, int step) {
    depth_ = part_ * product.part_depth + step * kDepth;
  }

  Corner left() const { return corner_of<Left>(row_, depth_); }

  Corner right(int piece) const {
    return corner_of<Right>(shuffle_from(link_.column, piece) * kTile, depth_);
  }

  template <int kWidth>
  void store(const Product& product, Strip<kWidth>& sums, int row, int column) const {
    const SampledArguments& sampled = product.sampled;
    constexpr int kAtOnce = smallest(smallest(kWidth, kTile), 32);
#pragma unroll
    for (int first = 0; first < kWidth; first += kAtOnce) {
      const int piece = (column + first) / kTile;
      const int within = (column + first) % kTile;
      if (piece >= pieces_) continue;
      const Link link = shuffle_from(link_, piece);
      Strip<kAtOnce> part = sums.template columns_from<kAtOnce>(first);
#pragma unroll
      for (int i = 0; i < part.kCount; ++i) {
        // Padding was multiplied by zeros, which an infinity on the other side makes NaN.
        const bool is_padding = row_ + row + part.row_of(i) >= sampled.rows ||
                                link.column * kTile + within + part.column_of(i) >= sampled.columns;
        if (is_padding) part.at[i] = 0;
      }
      if (product.partials == nullptr) {
        store_strip<Data, false>(part, tile_at(static_cast<Data*>(sampled.values), link.slot), row,
                                 within);
      } else {
        store_strip<float, false>(
            part, tile_at(product.partials, part_ * sampled.tiles + link.slot), row, within);
      }
    }
  }

 private:
  template <class T>
  static Matrix tile_at(T* tiles, i64 slot) {
    return {tiles + slot * kTile * kTile, kTile, kTile, kTile, 1};
  }

  int part_;
  int row_;
  int pieces_;
  int steps_;
  Link link_;  ///< Each lane holds that of one piece.
  int depth_ = 0;
};

}  // namespace structjit::kernels
