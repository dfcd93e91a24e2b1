#pragma once

#include "attention/walk.hpp"
#include "kit/cpu/access.hpp"

namespace structjit::kernels {

/// The tokens of a step that may be read.
template <int kStep, class Steps>
Interval tokens_of(const Steps& steps, const typename Steps::Step& step) {
  return Interval{step.first[0], step.first[0] + kStep}.within(steps.readable());
}

/// The layout and the products of the CPU kernels.
///
/// Each row of a tile is one vector lane, so a softmax needs nothing across lanes. The elements of
/// the tokens that the tile attends to are broadcast.
template <class Config>
struct RowLanes {
  using Data = typename Config::Data;
  static constexpr int kDepth = Config::kHeadDim;
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kVectors = Config::kVectors;
  static constexpr int kStep = Config::kStep;
  static constexpr int kRowVectors = (kDepth + kLanes - 1) / kLanes;
  using Value = Vector<float, kLanes>;
  using Steps = Walk<kStep, Config::kBlock>;
  static_assert(Steps::kPieces == 1);

  /// One number for each row of the tile.
  using Column = Value[kVectors];
  /// The tile's own rows of a tensor, transposed.
  using Panel = Column[kRowVectors * kLanes];
  /// One number for each row and each token of a step.
  using Scores = Column[kStep];

  /// The tokens of one step, in float.
  struct alignas(kCacheLineBytes) Tokens {
    float at[kStep][kDepth];
    int count;

    [[gnu::noinline]] void load(const SequenceTokens& sequence, const HeadTensor& tensor, int head,
                                Interval tokens) {
      count = tokens.end - tokens.begin;
      const Data* row = sequence.row<const Data>(tensor, head, tokens.begin);
      for (int i = 0; i < count; ++i) load_row(at[i], row + i * tensor.token_stride, tensor.stride);
      for (int i = count; i % kBroadcasts != 0; ++i) __builtin_memset(at[i], 0, sizeof(at[i]));
    }
  };

  /// Rows that are padding become zeros.
  [[gnu::noinline]] static void load(Panel& panel, const Tile& tile, const SequenceTokens& sequence,
                                     const HeadTensor& tensor) {
    for (int vector = 0; vector < kVectors; ++vector) {
      Value rows[kLanes][kRowVectors] = {};
      for (int lane = 0; lane < kLanes; ++lane) {
        const auto [head, token] = tile.row(vector * kLanes + lane);
        if (token >= tile.tokens.end) break;
        load_row(reinterpret_cast<float*>(rows[lane]),
                 sequence.row<const Data>(tensor, head, token), tensor.stride);
      }
      for (int i = 0; i < kRowVectors; ++i) {
        transpose_square(&panel[i * kLanes][vector], kVectors, &rows[0][i], kRowVectors);
      }
    }
  }

  [[gnu::noinline]] static void store(const Panel& panel, const Tile& tile,
                                      const SequenceTokens& sequence, const HeadTensor& tensor) {
    for (int vector = 0; vector < kVectors; ++vector) {
      Value rows[kLanes][kRowVectors];
      for (int i = 0; i < kRowVectors; ++i) {
        transpose_square(&rows[0][i], kRowVectors, &panel[i * kLanes][vector], kVectors);
      }
      for (int lane = 0; lane < kLanes; ++lane) {
        const auto [head, token] = tile.row(vector * kLanes + lane);
        if (token >= tile.tokens.end) break;
        store_row(sequence.row<Data>(tensor, head, token), tensor.stride,
                  reinterpret_cast<const float*>(rows[lane]));
      }
    }
  }

  static void scale(Panel& panel, const Column& factors) {
    for (Column& column : panel) {
      for (int vector = 0; vector < kVectors; ++vector) column[vector] *= factors[vector];
    }
  }

  /// The dot product of each row with each token.
  [[gnu::noinline]] static void multiply(Scores& scores, const Panel& rows, const Tokens& tokens) {
    for (int vector = 0; vector < kVectors; vector += kHeld) {
      for (int token = 0; token < tokens.count; token += kBroadcasts) {
        sum_products<kDepth, 1>(tokens.at[token], rows, vector, kDepth,
                                [&](int i, int v, Value sum) { scores[token + i][v] = sum; });
      }
    }
  }

  /// Multiplies each row of `sums` by its `decay`, and adds the tokens times that row's weights.
  [[gnu::noinline]] static void accumulate(Panel& sums, const Column& decay, const Scores& weights,
                                           const Tokens& tokens) {
    for (int vector = 0; vector < kVectors; vector += kHeld) {
      for (int depth = 0; depth < kDepth; depth += kBroadcasts) {
        sum_products<1, kDepth>(&tokens.at[0][depth], weights, vector, tokens.count,
                                [&](int i, int v, Value sum) {
                                  sums[depth + i][v] = sums[depth + i][v] * decay[v] + sum;
                                });
      }
    }
  }

  static void load_row(float* to, const Data* row, i64 stride) {
    if (stride == 1) {
      for (int i = 0; i < kDepth; i += kRun) store_lanes<kRun>(to + i, load_lanes<kRun>(row + i));
    } else {
#pragma clang loop unroll(disable) vectorize(disable)
      for (int i = 0; i < kDepth; ++i) to[i] = widen(row[i * stride]);
    }
  }

  static void store_row(Data* row, i64 stride, const float* from) {
    if (stride == 1) {
      for (int i = 0; i < kDepth; i += kRun) store_lanes<kRun>(row + i, load_lanes<kRun>(from + i));
    } else {
#pragma clang loop unroll(disable) vectorize(disable)
      for (int i = 0; i < kDepth; ++i) row[i * stride] = narrow<Data>(from[i]);
    }
  }

 private:
  /// A product keeps `kBroadcasts` times `kHeld` sums in registers.
  static constexpr int kHeld = smallest(kVectors, Config::kRegisters / 8);
  static constexpr int kBroadcasts = Config::kRegisters >= 32 * kHeld / 2 ? 8 : 4;
  static constexpr int kRun = kDepth % kLanes == 0 ? kLanes : 8;

  [[gnu::noinline]] static void transpose_square(Value* to, int to_stride, const Value* from,
                                                 int from_stride) {
    Value square[kLanes];
#pragma unroll
    for (int i = 0; i < kLanes; ++i) square[i] = from[i * from_stride];
    transpose<kLanes>(square);
#pragma unroll
    for (int i = 0; i < kLanes; ++i) to[i * to_stride] = square[i];
  }

  /// Gives `take` the sum over n < count of `scalars[i * kAcross + n * kAlong] * columns[n][v]`,
  /// for `kBroadcasts` values of i and for `kHeld` vectors v.
  template <int kAcross, int kAlong, class Take>
  [[gnu::always_inline]] static void sum_products(const float* scalars, const Column* columns,
                                                  int first_vector, int count, const Take& take) {
    Value sums[kBroadcasts][kHeld] = {};
#pragma unroll 4
    for (i64 n = 0; n < count; ++n) {
#pragma unroll
      for (int i = 0; i < kBroadcasts; ++i) {
        const float scalar = scalars[i * kAcross + n * kAlong];
#pragma unroll
        for (int v = 0; v < kHeld; ++v) sums[i][v] += scalar * columns[n][first_vector + v];
      }
    }
#pragma unroll
    for (int i = 0; i < kBroadcasts; ++i) {
#pragma unroll
      for (int v = 0; v < kHeld; ++v) take(i, first_vector + v, sums[i][v]);
    }
  }
};

}  // namespace structjit::kernels
