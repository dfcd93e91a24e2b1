#pragma once

#include "attention/cpu/token_rows.hpp"
#include "kit/cpu/entry.hpp"

// The kernels of the backward pass that take each query alone.
namespace structjit::kernels {

/// The first kernel. A block finds the LSE and delta of one tile of queries, and clears the
/// gradient of its padding.
template <class Config>
struct BackwardPreprocess {
  using Arguments = AttentionArguments;

  static void run(const Arguments& arguments, i64 block) {
    for_each_place<Config>(arguments.order, arguments.queries, block, [&](const TilePlace& place) {
      run_tile(arguments, Tile::of_queries(arguments, place));
    });
  }

 private:
  static void run_tile(const Arguments& arguments, const Tile& tile) {
    const SequenceTokens& queries = tile.queries;
    const SequenceRows<Config> rows{arguments, tile};
    rows.grad_q().clear_padding(tile, arguments.order.tokens);
    for (int row = 0; tile.row(row).token < tile.tokens.end; ++row) {
      const auto [head, token] = tile.row(row);
      float delta = dot(rows.out(), rows.grad_out(), head, token);
      if (arguments.grad_lse.data != nullptr) {
        delta -= *queries.row<const float>(arguments.grad_lse, head, token);
      }
      *queries.row<LseDelta>(arguments.lse_delta, head, token) = {
          usable_lse(*queries.row<const float>(arguments.lse, head, token)), delta};
    }
  }

  template <class Tensor>
  static float dot(const Tensor& a, const Tensor& b, int head, int token) {
    constexpr int kRun = 8;
    float rows[2][Config::kValueDim];
    a.template load<kRun>(rows[0], a.row(head, token));
    b.template load<kRun>(rows[1], b.row(head, token));
    Vector<float, kRun> sums(0);
    for (int i = 0; i < Config::kValueDim; i += kRun)
      sums += load_lanes<kRun>(rows[0] + i) * load_lanes<kRun>(rows[1] + i);
    const Vector<float, kRun / 2> half = sums.lo + sums.hi;
    return (half[0] + half[1]) + (half[2] + half[3]);
  }
};

/// A block sums one head's, in order. A sink's value is 0, so the gradient of its score is its
/// weight times -delta.
template <class Config>
struct SinkGradient {
  using Arguments = AttentionArguments;

  static void run(const Arguments& arguments, i64 block) {
    const int head = static_cast<int>(block);
    const float sink = arguments.sinks.data[head * arguments.sinks.stride];
    double sum = 0;
    for (i64 sequence = 0; sequence < arguments.batch; ++sequence) {
      const SequenceTokens queries(arguments.queries, sequence);
#pragma clang loop unroll(disable)
      for (int token = 0; token < queries.length; ++token) {
        const auto [lse, delta] = *queries.row<const LseDelta>(arguments.lse_delta, head, token);
        float exponent = sink - lse;
        if constexpr (Config::kHasRemainders)
          exponent -= queries.row<const float>(arguments.lse, head, token)[arguments.lse.stride];
        sum -= exponential_of<float, u32>(exponent) * delta;
      }
    }
    arguments.grad_sinks.data[head * arguments.grad_sinks.stride] = static_cast<float>(sum);
  }
};

}  // namespace structjit::kernels
