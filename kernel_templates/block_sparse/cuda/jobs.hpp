#pragma once

#include "block_sparse/cuda/store.hpp"
#include "kit/gemm/job.hpp"

// SpMM and SDDMM over whole tiles, as jobs of the GEMMs in kit/gemm.
namespace structjit::kernels {

/// SpMM. The mainloop walks a run of one block row's tiles, for one slab of the dense columns.
template <class Config>
class SpmmJob : public PlainJob {
  using Data = typename Config::Data;
  static constexpr int kTile = Config::kTile;
  static constexpr int kTileK = Config::kTileK;
  static constexpr int kStepsInTile = kTile / kTileK;

 public:
  using Product = ArgumentsOf<Config, SlabbedSpmm>;
  using OperandA = SmemOperandOf<Data, kTile, kTileK, !Config::kTransposed>;
  using OperandB = SmemOperandOf<Data, Config::kColumns, kTileK, Config::kColumnMajor>;

  SpmmJob(const Product& product, u32 job) {
    const SlabbedSpmm::Place place = product.place_of(job, product.spmm.runs.count);
    index_ = place.index;
    column_ = place.slab * Config::kColumns;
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
    k_ = step % kStepsInTile * kTileK;
  }

  Coord a_coord() const {
    const Coord within = coord_of<OperandA>(0, k_);
    return {link_.slot * kTile + within.line, within.index};
  }

  Coord b_coord(int /*piece*/) const {
    return coord_of<OperandB>(column_, link_.column * kTile + k_);
  }

  /// The epilogue. The fragment starts at (`row`, `column`) of the job's result.
  template <int kWidth>
  void store(const Product& product, AccFragment<kWidth>& acc, int row, int column) const {
    SpmmStore<Config>::write(product, acc, index_, run_.row, row, column_ + column);
  }

 private:
  int index_;
  int column_;
  Run run_;
  Link fetched_{};  ///< Each lane holds one of the next links.
  Link link_{};
  int k_ = 0;
};

/// SDDMM, perhaps with split-K. It makes a group of one block row's tiles, which share their tile
/// of A.
template <class Config>
class SampledJob : public PlainJob {
  using Data = typename Config::Data;
  static constexpr int kTile = Config::kTile;
  static constexpr int kTileK = Config::kTileK;

 public:
  using Product = PartedSampling;
  using OperandA = SmemOperandOf<Data, kTile, kTileK, !Config::kColumnMajor>;
  using OperandB = SmemOperandOf<Data, Config::kColumns, kTileK, !Config::kColumnMajor, kTile>;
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
    const int depth = smallest(product.k_per_split, product.depth - part_ * product.k_per_split);
    steps_ = pieces_ == 0 ? 0 : (depth + kTileK - 1) / kTileK;
  }

  int steps() const { return steps_; }

  /// The rest of B is not loaded, and its columns of the accumulator are dropped.
  int pieces() const { return pieces_; }

  void move_to(const Product& product, int step) {
    k_ = part_ * product.k_per_split + step * kTileK;
  }

  Coord a_coord() const { return coord_of<OperandA>(row_, k_); }

  Coord b_coord(int piece) const {
    return coord_of<OperandB>(shuffle_from(link_.column, piece) * kTile, k_);
  }

  template <int kWidth>
  void store(const Product& product, AccFragment<kWidth>& acc, int row, int column) const {
    const SampledArguments& sampled = product.sampled;
    constexpr int kAtOnce = smallest(smallest(kWidth, kTile), 32);
#pragma unroll
    for (int first = 0; first < kWidth; first += kAtOnce) {
      const int piece = (column + first) / kTile;
      const int within = (column + first) % kTile;
      if (piece >= pieces_) continue;
      const Link link = shuffle_from(link_, piece);
      AccFragment<kAtOnce> part = acc.template columns_from<kAtOnce>(first);
#pragma unroll
      for (int i = 0; i < part.kCount; ++i) {
        // Padding was multiplied by zeros, which an infinity on the other side makes NaN.
        const bool is_padding = row_ + row + part.row_of(i) >= sampled.rows ||
                                link.column * kTile + within + part.column_of(i) >= sampled.columns;
        if (is_padding) part.at[i] = 0;
      }
      if (product.partials == nullptr) {
        store_accumulator<Data, false>(part, tile_at(static_cast<Data*>(sampled.values), link.slot),
                                       row, within);
      } else {
        store_accumulator<float, false>(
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
  int k_ = 0;
};

}  // namespace structjit::kernels
