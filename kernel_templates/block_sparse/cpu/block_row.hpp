#pragma once

#include "block_sparse/cpu/arguments.hpp"
#include "kit/simd/register_tile.hpp"

namespace structjit::kernels {

/// The product of one block row of op(A) with one panel of b.
template <class Config>
class BlockRow {
  using Data = typename Config::Data;
  static constexpr int kTile = Config::kTile;
  static constexpr int kArea = kTile * kTile;
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kVectors = Config::kVectors;
  static constexpr bool kTransposed = Config::kTransposed;
  /// Every tile size above 1 is a multiple of this.
  static constexpr int kChunk = 16;

 public:
  using Value = Vector<float, kLanes>;
  static constexpr int kWidth = kVectors * kLanes;

  BlockRow(const Link* links, int count, const Data* values, const float* panel, i64 row_stride)
      : panel_(panel), row_stride_(row_stride) {
    if constexpr (kTile == 1) {
      add_entries(links, count, values);
    } else if constexpr (Config::kScattered) {
      for (int i = 0; i < count; ++i) add_nonzeros(links[i], values);
    } else {
      add_tiles(links, count, values);
    }
  }

  /// [kTile][kVectors].
  [[nodiscard]] const Value* sums() const { return sums_; }

 private:
  [[gnu::always_inline]] void add_row_of_b(Value* sums, float factor, i64 row) const {
#pragma unroll
    for (int j = 0; j < kVectors; ++j) {
      const Value line = load_lanes<kLanes>(panel_ + row * row_stride_ + j * kLanes);
      sums[j] = multiply_add(Value(factor), line, sums[j]);
    }
  }

  /// Adding in two levels keeps the rounding of a long row small.
  void add_entries(const Link* links, int count, const Data* values) {
    constexpr int kPart = 256;
    for (int first = 0; first < count; first += kPart) {
      Value part[kVectors]{};
#pragma nounroll
      for (int i = first; i < smallest(first + kPart, count); ++i) {
        add_row_of_b(part, widen(values[links[i].slot]), links[i].column);
      }
      for (int j = 0; j < kVectors; ++j) sums_[j] += part[j];
    }
  }

  void add_nonzeros(Link link, const Data* values) {
    const Data* tile = values + i64{link.slot} * kArea;
    for (int first = 0; first < kArea; first += kChunk) {
      const auto present =
          __builtin_convertvector(load_lanes<kChunk>(tile + first) != 0.0F, Vector<bool, kChunk>);
      for (u32 bits = bit_cast<u16>(present); bits != 0; bits &= bits - 1) {
        const u32 index = first + __builtin_ctz(bits);
        const u32 row = kTransposed ? index % kTile : index / kTile;
        const u32 column = kTransposed ? index / kTile : index % kTile;
        add_row_of_b(sums_ + row * kVectors, widen(tile[index]), i64{link.column} * kTile + column);
      }
    }
  }

  /// Takes tiles a few at a time, so that their rows of b stay in the L1 cache.
  void add_tiles(const Link* links, int count, const Data* values) {
    constexpr int kRows = Config::kRows;
    constexpr int kBatch = largest(Config::kDepth / kTile, 1);
    for (int first = 0; first < count; first += kBatch) {
      const int size = smallest(kBatch, count - first);
      float widened[kBatch][kIs16Bit<Data> ? kArea : 1];
      const float* tiles[kBatch];
      for (int t = 0; t < size; ++t) {
        tiles[t] = as_floats(values + i64{links[first + t].slot} * kArea, widened[t]);
      }
#pragma nounroll
      for (int row = 0; row < kTile; row += kRows) {
        RegisterTile<kRows, kVectors, kLanes> part;
#pragma nounroll
        for (int t = 0; t < size; ++t) {
          constexpr int kRowStep = kTransposed ? 1 : kTile;
          part.template add_product<kRowStep, kTile / kRowStep, kWidth>(
              tiles[t] + row * kRowStep, panel_ + i64{links[first + t].column} * kTile * kWidth,
              kTile);
        }
        part.add_to(sums_ + row * kVectors, kVectors);
      }
    }
  }

  static const float* as_floats(const Data* tile, float* room) {
    if constexpr (kIs16Bit<Data>) {
      for (int i = 0; i < kArea; i += kChunk)
        store_lanes<kChunk>(room + i, load_lanes<kChunk>(tile + i));
      return room;
    } else {
      return tile;
    }
  }

  Value sums_[kTile * kVectors]{};
  const float* panel_;
  i64 row_stride_;  ///< Whole tiles need it to be kWidth.
};

}  // namespace structjit::kernels
