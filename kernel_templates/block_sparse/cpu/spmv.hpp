#pragma once

#include "block_sparse/cpu/arguments.hpp"
#include "block_sparse/cpu/pack.hpp"
#include "block_sparse/epilogue.hpp"
#include "kit/cpu/entry.hpp"

namespace structjit::kernels {

/// The product with one dense column, for tiles larger than 1. Vectors run along stored rows.
template <class Config>
class Spmv {
  using Data = typename Config::Data;
  static constexpr int kTile = Config::kTile;
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kVectors = kTile / kLanes;
  using Value = Vector<float, kLanes>;

 public:
  using Arguments = ArgumentsOf<Config, PanelSpmmArguments>;

  // The arguments are copied so that the compiler knows that no store changes them.
  static void run(const Arguments arguments, i64 block) {
    const SpmmArguments& product = arguments.product;
    const i64 first = block * arguments.runs_in_block;
    const i64 end = smallest<i64>(first + arguments.runs_in_block, product.runs.count);
    for (i64 index = first; index < end; ++index) {
      const Run run = product.runs[static_cast<int>(index)];
      Value sums[kVectors]{};
      if constexpr (Config::kTransposed) {
        for (int i = 0; i < run.count; ++i)
          add_lines(sums, arguments, product.links[run.first + i]);
      } else {
#pragma nounroll
        for (int j = 0; j < kVectors; ++j) sums[j] = dot_products(arguments, run, j * kLanes);
      }
#pragma nounroll
      for (int j = 0; j < kVectors; ++j)
        store(arguments, i64{run.row} * kTile + j * kLanes, sums[j]);
    }
  }

 private:
  static const Data* tile_of(const Arguments& arguments, Link link) {
    return static_cast<const Data*>(arguments.product.values) + i64{link.slot} * kTile * kTile;
  }

  /// On the row route, a zero takes no notice of what it would multiply.
  static Value add_product(const Data* values, Value x, Value sum) {
    const Value a = load_lanes<kLanes>(values);
    if constexpr (Config::kScattered) x = a != 0.0F ? x : Value(0.0F);
    return multiply_add(a, x, sum);
  }

  static void add_lines(Value* sums, const Arguments& arguments, Link link) {
    const Data* tile = tile_of(arguments, link);
    const float* x = arguments.b.data + i64{link.column} * kTile;
    Value part[kVectors]{};
#pragma unroll 4
    for (int line = 0; line < kTile; ++line) {
#pragma unroll
      for (int j = 0; j < kVectors; ++j) {
        part[j] = add_product(tile + line * kTile + j * kLanes, x[line], part[j]);
      }
    }
    for (int j = 0; j < kVectors; ++j) sums[j] += part[j];
  }

  /// The sums of kLanes rows of a block row.
  static Value dot_products(const Arguments& arguments, Run run, int first_row) {
    Value parts[kLanes]{};
    for (int t = 0; t < run.count; ++t) {
      const Link link = arguments.product.links[run.first + t];
      const Data* lines = tile_of(arguments, link) + first_row * kTile;
#pragma nounroll
      for (int column = 0; column < kTile; column += kLanes) {
        const Value x = load_lanes<kLanes>(arguments.b.data + i64{link.column} * kTile + column);
#pragma unroll
        for (int i = 0; i < kLanes; ++i)
          parts[i] = add_product(lines + i * kTile + column, x, parts[i]);
      }
    }
    transpose<kLanes>(parts);
#pragma unroll
    for (int i = 1; i < kLanes; ++i) parts[0] += parts[i];
    return parts[0];
  }

  static void store(const Arguments& arguments, i64 first_row, Value sum) {
    const SpmmArguments& product = arguments.product;
    for (int i = 0; Config::kBias != BiasAxis::none && i < kLanes; ++i) {
      sum[i] += read_bias<Data>(product.bias, Config::kBias == BiasAxis::rows ? first_row + i : 0);
    }
    sum = activate<Config::kActivation>(sum);
    for (int i = 0; kHasEpilogue<Config> && i < kLanes; ++i)
      sum[i] = apply_epilogue<Config>(arguments, +sum[i], first_row + i, 0);
    store_in_row<Data, kLanes>(product.c.transposed(), 0, first_row, sum);
  }
};

}  // namespace structjit::kernels
