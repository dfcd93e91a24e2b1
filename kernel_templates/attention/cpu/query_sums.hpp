#pragma once

#include "attention/cpu/row_lanes.hpp"
#include "kit/cpu/entry.hpp"
#include "kit/simd/register_tile.hpp"
#include "kit/user/function.hpp"

// The queries' gradient in a backward pass whose blocks own the keys.
namespace structjit::kernels {

/// One split's share of the queries' gradient, which tiles of keys add to in turn. Its vectors run
/// along the depth. It lies in `split_out`, which has `splits` heads for each head of queries.
template <class Config>
class QuerySums {
  using Rows = RowLanes<Config>;
  using Value = typename Rows::Value;
  static constexpr int kLanes = Rows::kLanes;
  static constexpr int kKeys = Rows::kVectors * kLanes;
  static constexpr int kSumVectors = slice_depth(Config::kHeadDim, 1) / kLanes;
  static constexpr int kRowVectors = Rows::vectors_in(Config::kHeadDim);

 public:
  static Value* row(const AttentionArguments& arguments, const SequenceTokens& queries, int head,
                    int split, int token) {
    return reinterpret_cast<Value*>(
        queries.row<float>(arguments.split_out, head * arguments.splits + split, token));
  }

  /// For all the heads of queries that share the keys of `place`.
  static void clear(const AttentionArguments& arguments, const TilePlace& place) {
    const SequenceTokens queries(arguments.queries, place.batch);
    for (int i = 0; i < arguments.group; ++i) {
      __builtin_memset(
          row(arguments, queries, place.first_head * arguments.group + i, place.tile, 0), 0,
          sizeof(Value) * kSumVectors * queries.length);
    }
  }

  void load_keys(const AttentionArguments& arguments, const Tile& tile) {
    const auto k = SequenceRows<Config>{arguments, tile}.k();
    for (int token = tile.tokens.begin; token < tile.tokens.end; ++token) {
      Value* key = keys_[token - tile.tokens.begin];
      key[kRowVectors - 1] = 0;
      k.template load<kLanes>(reinterpret_cast<float*>(key), k.row(tile.first_head, token));
    }
  }

  /// Adds the keys times their `weights` to the rows of `queries`, which start at `sums`.
  [[gnu::noinline]] void add(Value* sums, const typename Rows::Scores& weights, const Tile& tile,
                             Interval queries) const {
    constexpr int kAtOnce = 4;
    // The other keys may hold anything.
    const Interval seen = tile.band.transposed().seen_by_any(queries).within(tile.tokens);
    if (seen.is_empty()) return;
    const Interval keys = seen.from(tile.tokens.begin);
    const int count = queries.end - queries.begin;
    int i = 0;
    for (; i + kAtOnce <= count; i += kAtOnce)
      add_rows<kAtOnce>(sums + i * kSumVectors, weights[i], keys);
    for (; i < count; ++i) add_rows<1>(sums + i * kSumVectors, weights[i], keys);
  }

 private:
  template <int kQueries, int kFirst = 0>
  [[gnu::always_inline]] void add_rows(Value* sums, const Value* weights, Interval keys) const {
    constexpr int kHeld = Config::kRegisters / 8;
    // A last vector joins those before it, since alone it would wait for its loads.
    constexpr int kLeft = kRowVectors - kFirst;
    constexpr int kVectors = kLeft <= kHeld + 1 ? kLeft : kHeld;
    RegisterTile<kQueries, kVectors, kLanes> part;
    part.template add_product<kKeys, 1, kRowVectors * kLanes>(
        reinterpret_cast<const float*>(weights) + keys.begin,
        reinterpret_cast<const float*>(&keys_[keys.begin][kFirst]), keys.end - keys.begin);
    part.add_to(sums + kFirst, kSumVectors);
    if constexpr (kVectors < kLeft) add_rows<kQueries, kFirst + kVectors>(sums, weights, keys);
  }

  Value keys_[kKeys][kRowVectors];
};

/// The last kernel of a backward pass that sums. A block joins the splits of one tile of queries.
template <class Config>
struct AttentionQueryGradient {
  using Arguments = AttentionArguments;
  using Rows = RowLanes<Config>;
  using Value = typename Rows::Value;

  static void run(const Arguments& arguments, i64 block) {
    for_each_place<Config>(arguments.order, arguments.queries, block, [&](const TilePlace& place) {
      run_tile(arguments, Tile::of_queries(arguments, place));
    });
  }

 private:
  static void run_tile(const Arguments& arguments, const Tile& tile) {
    constexpr int kRowVectors = Rows::vectors_in(Config::kHeadDim);
    const auto grad_q = SequenceRows<Config>{arguments, tile}.grad_q();
    for (int row = 0; tile.row(row).token < tile.tokens.end; ++row) {
      const auto [head, token] = tile.row(row);
      Value total[kRowVectors] = {};
      for (int split = 0; split < arguments.splits; ++split) {
        const Value* share = QuerySums<Config>::row(arguments, tile.queries, head, split, token);
        for (int i = 0; i < kRowVectors; ++i) total[i] += share[i];
      }
      for (Value& value : total) value *= arguments.scale;
      grad_q.template store<Rows::kLanes>(grad_q.row(head, token),
                                          reinterpret_cast<const float*>(total));
    }
  }
};

}  // namespace structjit::kernels
