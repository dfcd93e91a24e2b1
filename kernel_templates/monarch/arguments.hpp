#pragma once

#include "common/arguments.hpp"

// What the host passes to the Monarch family's batched products. The library includes this file
// too.
namespace structjit::kernels {

/// Each matrix of `result` is that of `left` times the transpose of that of `right`, plus that of
/// `bias`. The two sides have the depth along their columns. What one of them lacks counts as zero.
struct ProductArguments {
  Matrices left;
  Matrices right;
  Matrices result;
  Matrices bias{};  ///< Its data may be null. It never varies along the batch.
  bool conjugates_left = false;
  bool conjugates_right = false;

  [[nodiscard]] constexpr i64 depth() const { return smallest(left.columns, right.columns); }
};

/// A job is one tile of one result, over one part of the depth.
struct ProductJobs {
  struct Place {
    int matrix;
    int row_tile;
    int column_tile;
    int part;
  };

  ProductArguments product;
  u32 row_tiles;
  u32 column_tiles;
  i64 part_depth;
  Matrices partials;  ///< Wide results for one part after another. Null if there is only one.
  void* parking;      ///< See ProductJob.

  /// The tiles that share a piece of the longer side come together, so that it is read once. Before
  /// even those come the `series` adjacent matrices whose results interleave.
  [[nodiscard]] constexpr Place place_of(u32 job, u32 series) const {
    const auto take = [&](u32 count) {
      const u32 digit = job % count;
      job /= count;
      return static_cast<int>(digit);
    };
    const bool is_wide = row_tiles < column_tiles;
    const int member = take(series);
    const int across = take(smallest(row_tiles, column_tiles));
    const int first =
        take(static_cast<u32>(product.result.count) / series) * static_cast<int>(series);
    const int along = take(largest(row_tiles, column_tiles));
    return {first + member, is_wide ? across : along, is_wide ? along : across,
            static_cast<int>(job)};
  }
};

/// The side of a job's tile in the GPU's StridedProduct.
inline constexpr int kStridedTile = 64;
inline constexpr int kStridedThreads = 256;

/// The width of a tile on the CPU, in vectors.
inline constexpr int kVectorsInTile = 4;

}  // namespace structjit::kernels
