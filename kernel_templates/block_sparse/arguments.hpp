#pragma once

#include "kit/arguments.hpp"

// What the host passes to the block-sparse kernels. A "block row" is one of op(A), so for a
// transposed product it is a block column of the stored matrix, and each tile is read transposed.
namespace structjit::kernels {

enum class BiasAxis { none, rows, columns };
enum class Nonlinearity { none, relu, gelu, silu, tanh, sigmoid };

/// One tile of a block row. A row's links are adjacent, by ascending column.
struct alignas(8) Link {
  int column;
  int slot;  ///< Its position among the stored tiles.
};

/// Adjacent links of one block row.
struct alignas(16) Run {
  int row;
  int first;
  int count;
  int first_piece;  ///< For the whole of a long row: where its pieces start.
};

/// Runs that cover every block row, the empty ones too. Pieces of long rows come first, if there
/// are any. Piece i leaves its sums in block row i of the partial results.
struct Runs {
  const Run* pieces;
  const Run* whole_rows;
  int piece_count;
  int count;

  [[nodiscard]] constexpr Run operator[](int index) const {
    return *(index < piece_count ? pieces + index : whole_rows + (index - piece_count));
  }
};

struct Bias {
  const void* data;
  i64 count;
  i64 stride;
  bool wide;  ///< Float beside 16-bit data.
};

/// c = activation(op(A) b + bias).
struct SpmmArguments {
  Runs runs;
  const Link* links;
  const void* values;
  Matrix b;
  Matrix c;
  Bias bias;
  Matrix partials;  ///< Float.
  /// In ByRows, each of this many leading runs has a whole block.
  int block_runs = 0;
};

/// Adds up the pieces of each long row, and finishes it.
struct MergeArguments {
  const Run* long_rows;
  int long_row_count;
  int piece_length;
  int slab_bits;  ///< 2^slab_bits threads lie along a row, and the rest of a block takes more rows.
  int slabs;

  Matrix c;
  Bias bias;
  Matrix partials;
};

/// The most tiles in a group of the sampled product.
constexpr int group_limit(int tile) { return tile == 1 ? 32 : tile == 128 ? 2 : 8; }

/// Each stored tile (r, c) becomes left[block row r] times the transpose of right[block row c].
struct SampledArguments {
  const Run* groups;  ///< They cover every tile.
  int group_count;
  const Link* links;
  int rows;  ///< Of the sparse matrix, past which a tile is padding.
  int columns;
  Matrix left;
  Matrix right;
  void* values;
  i64 tiles;
};

/// A CUDA graph holds a schedule, but the coordinates that it was made from may be written later.
struct PatternCheck {
  static constexpr int kThreads = 256;

  const int* block_rows;  ///< Null if there is nothing to check.
  const int* block_columns;
  const Link* links;  ///< Those of the matrix, and then those of its transpose.
  i64 tiles;
  Matrix result;
  int halves;  ///< Words of 16 bits in an element.
};

/// A job is one run by one slab of the dense columns. The jobs of `band` adjacent slabs come
/// together, run by run, so that what they read stays in the cache.
struct SlabbedSpmm {
  struct Place {
    int index;
    int slab;
  };

  SpmmArguments spmm;
  int slabs;
  int band;

  [[nodiscard]] constexpr Place place_of(u32 job, u32 jobs_in_slab) const {
    const u32 jobs_in_band = jobs_in_slab * static_cast<u32>(band);
    const auto first_slab = static_cast<int>(job / jobs_in_band) * band;
    const auto width = static_cast<u32>(smallest(band, slabs - first_slab));
    return {static_cast<int>(job % jobs_in_band / width),
            first_slab + static_cast<int>(job % jobs_in_band % width)};
  }
};

/// Runs in groups of this many are in an order that lets SharedRows share tiles of `b`.
constexpr int sharing_runs(int tile) { return 128 / tile; }

/// A stage of SharedRows, with its two mbarriers and the word that describes its step.
constexpr int shared_stage_bytes(int tile, int runs, int columns) {
  return 2 * (runs * tile + columns) * tile + 20;
}

/// A job is one group by one part of the depth. With several parts, each leaves its own float sums.
struct PartedSampling {
  SampledArguments sampled;
  int depth;
  int k_per_split;
  float* partials;
};

}  // namespace structjit::kernels
