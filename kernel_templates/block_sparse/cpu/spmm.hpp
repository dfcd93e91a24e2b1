#pragma once

#include "block_sparse/cpu/arguments.hpp"
#include "block_sparse/cpu/pack.hpp"
#include "block_sparse/epilogue.hpp"
#include "kit/cpu/entry.hpp"
#include "kit/epilogue/along_row.hpp"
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
    constexpr int kSteps = Config::kPairs ? kTile / 2 : kTile;
    constexpr int kBatch = largest(Config::kDepth / kSteps, 1);
    for (int first = 0; first < count; first += kBatch) {
      const int size = smallest(kBatch, count - first);
      float widened[kBatch][kIs16Bit<Data> ? kTile * kSteps : 1];
      const float* tiles[kBatch];
      for (int t = 0; t < size; ++t) {
        tiles[t] = as_floats(values + i64{links[first + t].slot} * kArea, widened[t]);
      }
#pragma nounroll
      for (int row = 0; row < kTile; row += kRows) {
        RegisterTile<kRows, kVectors, kLanes, Config::kPairs> part;
#pragma nounroll
        for (int t = 0; t < size; ++t) {
          constexpr int kRowStep = kTransposed ? 1 : kSteps;
          part.template add_product<kRowStep, kTransposed ? kTile : 1, kWidth>(
              tiles[t] + row * kRowStep, panel_ + i64{links[first + t].column} * kSteps * kWidth,
              kSteps);
        }
        part.add_to(sums_ + row * kVectors, kVectors);
      }
    }
  }

  static const float* as_floats(const Data* tile, float* room) {
    if constexpr (Config::kPairs && !kTransposed) {
      return reinterpret_cast<const float*>(tile);
    } else if constexpr (Config::kPairs) {
      for (int i = 0; i < kArea / 2; i += kChunk) {
        const Data* first = tile + i / kTile * kTile + i;
        store_lanes<kChunk>(room + i,
                            pair_up(load_lanes<kChunk>(first), load_lanes<kChunk>(first + kTile)));
      }
      return room;
    } else if constexpr (kIs16Bit<Data>) {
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

/// c = activation(op(A) b + bias), on either route. One block makes the whole of each sum.
template <class Config>
class Spmm {
  using Data = typename Config::Data;
  using Row = BlockRow<Config>;
  using Value = typename Row::Value;
  static constexpr int kTile = Config::kTile;
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kVectors = Config::kVectors;

 public:
  using Arguments = ArgumentsOf<Config, PanelSpmmArguments>;

  static void run(const Arguments& arguments, i64 block) {
    const Spmm panel(arguments, block / arguments.blocks_in_panel);
    const Runs& runs = arguments.product.runs;
    const i64 first = block % arguments.blocks_in_panel * arguments.runs_in_block;
    const auto end = static_cast<int>(smallest<i64>(first + arguments.runs_in_block, runs.count));
    const bool by_columns = has_contiguous_columns(arguments.product.c);

    for (auto index = static_cast<int>(first); index < end;) {
      if (kTile == 1 && by_columns && fill_a_square(runs, index, end)) {
        panel.make_square(index);
        index += kLanes;
        continue;
      }
      const Run run = runs[index++];
      const Row row = panel.sums_of(run);
      if (kTile > 1 && by_columns) {
        panel.store_by_columns(row.sums(), i64{run.row} * kTile, kTile);
      } else {
        panel.store_by_rows(row.sums(), i64{run.row} * kTile);
      }
    }
    if (Config::kBypassCache) finish_bypassing_stores();
  }

 private:
  Spmm(const Arguments& arguments, i64 panel)
      : arguments_(arguments),
        product_(arguments.product),
        b_(arguments.b.data + panel * arguments.b.panel_stride),
        b_row_stride_(arguments.b.row_stride),
        first_column_(arguments.first_column + panel * Row::kWidth) {
    for (int j = 0; Config::kBias == BiasAxis::columns && j < Row::kWidth; ++j) {
      column_bias_[j / kLanes][j % kLanes] = read_bias<Data>(product_.bias, first_column_ + j);
    }
  }

  [[nodiscard]] Row sums_of(Run run) const {
    return {product_.links + run.first, run.count, static_cast<const Data*>(product_.values), b_,
            b_row_stride_};
  }

  /// Whether the next kLanes runs are adjacent rows.
  static bool fill_a_square(const Runs& runs, int index, int end) {
    for (int i = 0; i < kLanes; ++i) {
      if (index + i == end || runs[index + i].row != runs[index].row + i) return false;
    }
    return true;
  }

  void make_square(int index) const {
    Value sums[kLanes * kVectors];
#pragma nounroll
    for (int i = 0; i < kLanes; ++i) {
      const Row row = sums_of(product_.runs[index + i]);
      for (int j = 0; j < kVectors; ++j) sums[i * kVectors + j] = row.sums()[j];
    }
    store_by_columns(sums, product_.runs[index].row, kLanes);
  }

  [[nodiscard]] Value result(Value sum, i64 row, int vector) const {
    if (Config::kBias == BiasAxis::rows) sum += read_bias<Data>(product_.bias, row);
    if (Config::kBias == BiasAxis::columns) sum += column_bias_[vector];
    Value value = activate<Config::kActivation>(sum);
    if constexpr (kHasEpilogue<Config>) {
      apply_epilogue_along_row<Config>(arguments_.epilogue, reinterpret_cast<float*>(&value),
                                       kLanes, row, first_column_ + vector * kLanes);
    }
    return value;
  }

  /// Null unless the panel's part of this row of c is whole cache lines.
  [[nodiscard]] Data* whole_lines(i64 row) const {
    const Matrix& c = product_.c;
    if (Row::kWidth * sizeof(Data) % kCacheLineBytes != 0 || c.column_stride != 1) return nullptr;
    if (row >= c.rows || first_column_ + Row::kWidth > c.columns) return nullptr;
    Data* start = element_at<Data>(c, row, first_column_);
    return bit_cast<u64>(start) % kCacheLineBytes == 0 ? start : nullptr;
  }

  void store_by_rows(const Value* sums, i64 first_row) const {
    for (i64 row = first_row; row < first_row + kTile; ++row) {
      Data* lines = Config::kBypassCache ? whole_lines(row) : nullptr;
#pragma nounroll
      for (int vector = 0; vector < kVectors; ++vector) {
        const Value value = result(*sums++, row, vector);
        if (lines != nullptr) {
          store_lanes<kLanes, true>(lines + vector * kLanes, value);
        } else {
          store_in_row<Data, kLanes>(product_.c, row, first_column_ + vector * kLanes, value);
        }
      }
    }
  }

  void store_by_columns(const Value* sums, i64 first_row, int rows) const {
#pragma nounroll
    for (int vector = 0; vector < kVectors; ++vector) {
#pragma nounroll
      for (int row = 0; row < rows; row += kLanes) {
        Value lines[kLanes];
#pragma nounroll
        for (int i = 0; i < kLanes; ++i) {
          lines[i] = result(sums[(row + i) * kVectors + vector], first_row + row + i, vector);
        }
        store_square_by_columns<Data, kLanes>(product_.c, first_row + row,
                                              first_column_ + vector * kLanes, lines);
      }
    }
  }

  const Arguments& arguments_;
  const SpmmArguments product_;  ///< A copy, so that the compiler knows that no store changes it.
  const float* b_;
  i64 b_row_stride_;
  i64 first_column_;
  Value column_bias_[kVectors]{};
};

}  // namespace structjit::kernels
