#pragma once

#include "attention/tile.hpp"
#include "kit/cpu/access.hpp"
#include "kit/cpu/entry.hpp"

namespace structjit::kernels {

/// The first kernel of the backward pass. A block finds the LSE and delta of one tile of queries.
template <class Config>
struct BackwardPreprocess {
  using Arguments = AttentionArguments;
  using Data = typename Config::Data;

  static void run(const Arguments& arguments, i64 block) {
    for_each_place<Config>(arguments.order, arguments.queries, block, [&](const TilePlace& place) {
      run_tile(arguments, Tile::of_queries(arguments, place));
    });
  }

 private:
  static void run_tile(const Arguments& arguments, const Tile& tile) {
    const SequenceTokens& queries = tile.queries;
    for (int row = 0; tile.row(row).token < tile.tokens.end; ++row) {
      const auto [head, token] = tile.row(row);
      float delta =
          dot(queries.row<const Data>(arguments.out, head, token), arguments.out.stride,
              queries.row<const Data>(arguments.grad_out, head, token), arguments.grad_out.stride);
      if (arguments.grad_lse.data != nullptr) {
        delta -= *queries.row<const float>(arguments.grad_lse, head, token);
      }
      *queries.row<LseDelta>(arguments.lse_delta, head, token) = {
          *queries.row<const float>(arguments.lse, head, token), delta};
    }
  }

  static constexpr int kRun = 8;

  static Vector<float, kRun> load_run(const Data* from, i64 stride) {
    if (stride == 1) return load_lanes<kRun>(from);
    Data staged[kRun];
    stage(staged, 1, kRun, from, stride, kRun, Data{});
    return load_lanes<kRun>(staged);
  }

  static float dot(const Data* a, i64 a_stride, const Data* b, i64 b_stride) {
    Vector<float, kRun> sums(0);
    for (int i = 0; i < Config::kHeadDim; i += kRun) {
      sums += load_run(a + i * a_stride, a_stride) * load_run(b + i * b_stride, b_stride);
    }
    const Vector<float, kRun / 2> half = sums.lo + sums.hi;
    return (half[0] + half[1]) + (half[2] + half[3]);
  }
};

}  // namespace structjit::kernels
