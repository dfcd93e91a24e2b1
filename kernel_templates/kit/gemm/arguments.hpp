#pragma once

#include "kit/arguments.hpp"
#include "kit/strided_tensor.hpp"

// What the host passes to the batched GEMMs. The library includes this file too.
namespace structjit::kernels {

/// Each matrix of `result` is that of `left` times the transpose of that of `right`, plus that of
/// `bias`. The two sides have K (the depth) along their columns. What one of them lacks counts as
/// zero.
struct GemmArguments {
  Matrices left;
  Matrices right;
  Matrices result;
  Matrices bias{};  ///< Its data may be null. It never varies along the batch.
  bool conjugates_left = false;
  bool conjugates_right = false;

  [[nodiscard]] constexpr i64 depth() const { return smallest(left.columns, right.columns); }
};

/// A job is one tile of one result, over one split-K part of the depth.
struct GemmJobs {
  struct Place {
    int matrix;
    int row_tile;
    int column_tile;
    int part;
  };

  GemmArguments product;
  u32 row_tiles;
  u32 column_tiles;
  u32 matrices_together;  ///< It divides their number, and is a multiple of any series.
  i64 k_per_split;
  Matrices partials;  ///< Wide results for one part after another. Null if there is only one.
  void* parking;      ///< See ProductJob.

  /// The tiles that share a piece of the longer side come together, so that it is read once. Before
  /// even those come the `series` adjacent matrices whose results interleave.
  [[nodiscard]] constexpr Place place_of(u32 job, u32 series = 1) const {
    const auto take = [&](u32 count) {
      const u32 digit = job % count;
      job /= count;
      return digit;
    };
    const bool is_wide = row_tiles < column_tiles;
    u32 matrix = take(series);
    const u32 across = take(smallest(row_tiles, column_tiles));
    matrix += take(matrices_together / series) * series;
    const u32 along = take(largest(row_tiles, column_tiles));
    matrix += take(static_cast<u32>(product.result.count) / matrices_together) * matrices_together;
    return {static_cast<int>(matrix), static_cast<int>(is_wide ? across : along),
            static_cast<int>(is_wide ? along : across), static_cast<int>(job)};
  }
};

/// One step of one side of the GPU's StridedGemm, in shared memory. `bytes` are an element's.
struct StridedSide {
  int extent = 0;
  int depth = 0;
  int k_major = 0;

  [[nodiscard]] constexpr int lines() const { return k_major != 0 ? extent : depth; }
  [[nodiscard]] constexpr int length() const { return k_major != 0 ? depth : extent; }
  /// A warp reads 8 of the extent by 4 of the depth, or 8 by 8 of a 16-bit type. This puts them in
  /// different banks.
  [[nodiscard]] constexpr int pitch(int bytes) const {
    if (bytes == 2) return length() + 8;
    return length() + (k_major != 0 ? 4 : 32 / bytes);
  }
  [[nodiscard]] constexpr int elements(int bytes) const { return lines() * pitch(bytes); }
};

/// A job of that kernel. All are ints, so that it can be written into the source.
struct StridedTile {
  static constexpr int kWarps = 4;
  static constexpr int kThreads = 32 * kWarps;

  StridedSide left{};
  StridedSide right{};
  int warps_down = 0;
  int stages = 0;

  [[nodiscard]] constexpr int warps_across() const { return kWarps / warps_down; }
  /// In the end the sums take the place of the stages.
  [[nodiscard]] constexpr int result_pitch() const { return right.extent + 9; }
  [[nodiscard]] constexpr int shared_bytes(int bytes) const {
    return largest(stages * (left.elements(bytes) + right.elements(bytes)) * bytes,
                   left.extent * result_pitch() * largest(bytes, 4));
  }
};

inline constexpr int kMostGroupedGemms = 3;

/// Those of the products that share a launch.
struct StridedTiles {
  int count = 0;
  StridedTile at[kMostGroupedGemms]{};
};

struct StridedArguments {
  GemmJobs jobs[kMostGroupedGemms];
  u32 first_blocks[kMostGroupedGemms];
};

/// out[i, p, s, j] = the sum over the k in slice s of a[i, p, 0, k] * b[k, p, 0, j], for each
/// product p.
struct SimtGemmArguments {
  static constexpr int kTileSide = 64;
  static constexpr int kThreads = 256;

  i64 rows;
  i64 products;
  i64 columns;
  i64 depth;
  StridedTensor out;
  StridedTensor a;
  StridedTensor b;
  /// If given, `b` counts as zero from this row on, or from this column on, and is not read there.
  const int* live_depth;
  const int* live_columns;
  i64 slices = 1;  ///< For split-K.

  [[nodiscard]] constexpr i64 slice_depth() const {
    return (depth + slices * kTileSide - 1) / (slices * kTileSide) * kTileSide;
  }
  [[nodiscard]] constexpr i64 tiles_down() const { return (rows + kTileSide - 1) / kTileSide; }
  [[nodiscard]] constexpr i64 tiles_across() const { return (columns + kTileSide - 1) / kTileSide; }
  [[nodiscard]] constexpr i64 blocks() const {
    return products * slices * tiles_down() * tiles_across();
  }
};

}  // namespace structjit::kernels
