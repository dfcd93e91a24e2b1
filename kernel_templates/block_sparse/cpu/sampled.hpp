#pragma once

#include "block_sparse/cpu/arguments.hpp"
#include "kit/cpu/entry.hpp"
#include "kit/simd/register_tile.hpp"

namespace structjit::kernels {

/// The stored tiles of left right^T.
template <class Config>
class Sampled {
  using Data = typename Config::Data;
  static constexpr int kTile = Config::kTile;
  static constexpr int kLanes = Config::kLanes;
  using Value = Vector<float, kLanes>;

 public:
  using Arguments = PanelSampledArguments;

  // The arguments are copied so that the compiler knows that no store changes them.
  static void run(const Arguments arguments, i64 block) {
    const Run group = arguments.product.groups[block];
    for (int i = 0; i < group.count; ++i) {
      const Link link = arguments.product.links[group.first + i];
      Data* tile = static_cast<Data*>(arguments.product.values) + i64{link.slot} * kTile * kTile;
      if constexpr (kTile == 1) {
        *tile = narrow<Data>(dot_product(arguments, group.row, link.column));
      } else {
        write_tile(tile, arguments, group.row, link.column);
      }
    }
  }

 private:
  /// Adding in two levels keeps the rounding of a long sum small.
  static float dot_product(const Arguments& arguments, i64 row, i64 column) {
    constexpr i64 kPart = 64 * kLanes;
    const i64 length = arguments.left.row_stride;
    const float* left = arguments.left.data + row * length;
    const float* right = arguments.right.data + column * length;
    Value sum = 0.0F;
    for (i64 first = 0; first < length; first += kPart) {
      Value part = 0.0F;
      for (i64 k = first; k < smallest(first + kPart, length); k += kLanes) {
        part = multiply_add(load_lanes<kLanes>(left + k), load_lanes<kLanes>(right + k), part);
      }
      sum += part;
    }
    return sum_of_lanes(sum);
  }

  template <class V>
  static float sum_of_lanes(V value) {
    if constexpr (sizeof(V) == sizeof(float)) {
      return value[0];
    } else if constexpr (sizeof(V) == 2 * sizeof(float)) {
      return value[0] + value[1];
    } else {
      return sum_of_lanes(value.lo + value.hi);
    }
  }

  static void write_tile(Data* tile, const Arguments& arguments, i64 block_row, i64 block_column) {
    constexpr int kInRow = kTile / kLanes;
    constexpr int kRows = Config::kRows;
    constexpr int kVectors = Config::kVectors;
    const float* left = arguments.left.data + block_row * arguments.left.panel_stride;
    const float* right = arguments.right.data + block_column * arguments.right.panel_stride;
    const i64 terms = arguments.product.left.columns;
    const i64 length = Config::kPairs ? (terms + 1) / 2 : terms;

    Value sums[kTile * kInRow]{};
    for (i64 k = 0; k < length; k += Config::kDepth) {
      const int depth = static_cast<int>(smallest<i64>(Config::kDepth, length - k));
#pragma nounroll
      for (int vector = 0; vector < kInRow; vector += kVectors) {
#pragma nounroll
        for (int row = 0; row < kTile; row += kRows) {
          RegisterTile<kRows, kVectors, kLanes, Config::kPairs> part;
          part.template add_product<1, kTile, kTile>(left + k * kTile + row,
                                                     right + k * kTile + vector * kLanes, depth);
          part.add_to(sums + row * kInRow + vector, kInRow);
        }
      }
    }
    for (int i = 0; i < kTile * kInRow; ++i) store_lanes<kLanes>(tile + i * kLanes, sums[i]);
    clear_padding(tile, arguments.product.rows - block_row * kTile,
                  arguments.product.columns - block_column * kTile);
  }

  /// The zeros in the panels are not enough, since they may have met a NaN.
  static void clear_padding(Data* tile, i64 rows, i64 columns) {
    if (rows >= kTile && columns >= kTile) return;
    for (int row = 0; row < kTile; ++row) {
      for (i64 column = row < rows ? columns : 0; column < kTile; ++column)
        tile[row * kTile + column] = Data{};
    }
  }
};

}  // namespace structjit::kernels
