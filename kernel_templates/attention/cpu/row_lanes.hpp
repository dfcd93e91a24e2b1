#pragma once

#include "attention/cpu/token_rows.hpp"
#include "attention/walk.hpp"

namespace structjit::kernels {

/// The tokens of a step that may be read.
template <int kStep, class Steps>
Interval tokens_of(const Steps& steps, const typename Steps::Step& step) {
  static_assert(Steps::kPieces == 1);
  return Interval{step.first[0], step.first[0] + kStep}.within(steps.readable());
}

/// The layout and the products of the CPU kernels.
///
/// Each row of a tile is one vector lane, so a softmax needs nothing across lanes. The elements of
/// the tokens that the tile attends to are broadcast. Every sum runs in order, so a row's bits do
/// not depend on the shape of the tile.
template <class Config>
struct RowLanes {
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kVectors = Config::kVectors;
  static constexpr int kStep = Config::kStep;
  using Value = Vector<float, kLanes>;

  static constexpr int vectors_in(int depth) { return (depth + kLanes - 1) / kLanes; }

  /// One number for each row of the tile.
  using Column = Value[kVectors];
  /// One number for each row and each token of a step.
  using Scores = Column[kStep];

  /// The tile's own rows of a tensor, transposed.
  template <int kDepth>
  struct Panel {
    static constexpr int kRowVectors = vectors_in(kDepth);
    Column at[kRowVectors * kLanes];

    /// Rows that are padding become zeros.
    template <class Tensor>
    [[gnu::noinline]] void load(const Tile& tile, const Tensor& tensor) {
      for (int vector = 0; vector < kVectors; ++vector) {
        Value rows[kLanes][kRowVectors] = {};
        for (int lane = 0; lane < kLanes; ++lane) {
          const auto [head, token] = tile.row(vector * kLanes + lane);
          if (token >= tile.tokens.end) break;
          tensor.template load<kLanes>(reinterpret_cast<float*>(rows[lane]),
                                       tensor.row(head, token));
        }
        for (int i = 0; i < kRowVectors; ++i)
          transpose_square(&at[i * kLanes][vector], kVectors, &rows[0][i], kRowVectors);
      }
    }

    template <class Tensor>
    [[gnu::noinline]] void store(const Tile& tile, const Tensor& tensor) const {
      for (int vector = 0; vector < kVectors; ++vector) {
        Value rows[kLanes][kRowVectors];
        for (int i = 0; i < kRowVectors; ++i)
          transpose_square(&rows[0][i], kRowVectors, &at[i * kLanes][vector], kVectors);
        for (int lane = 0; lane < kLanes; ++lane) {
          const auto [head, token] = tile.row(vector * kLanes + lane);
          if (token >= tile.tokens.end) break;
          tensor.template store<kLanes>(tensor.row(head, token),
                                        reinterpret_cast<const float*>(rows[lane]));
        }
      }
    }

    /// Adding 0 takes the sign from a sum that underflowed, as a step that the row does not see
    /// would have.
    void scale(const Column& factors) {
      for (Column& column : at) {
        for (int v = 0; v < kVectors; ++v) column[v] = column[v] * factors[v] + 0.0F;
      }
    }

    void blend(const Column& factors, const Panel& other, const Column& others) {
      for (int i = 0; i < kDepth; ++i) {
        for (int v = 0; v < kVectors; ++v)
          at[i][v] = at[i][v] * factors[v] + other.at[i][v] * others[v];
      }
    }
  };

  /// The tokens of one step, in float.
  template <int kDepth>
  struct alignas(kCacheLineBytes) Tokens {
    float at[kStep][kDepth];
    int count;

    template <class Tensor>
    [[gnu::noinline]] void load(const Tensor& tensor, int head, Interval tokens) {
      count = tokens.end - tokens.begin;
      tensor.for_each(head, tokens,
                      [&](const auto* row, int i) { tensor.template load<kLanes>(at[i], row); });
      for (int i = count; i % kBroadcasts != 0; ++i) __builtin_memset(at[i], 0, sizeof(at[i]));
    }
  };

  /// The dot product of each row with each token.
  template <int kDepth>
  [[gnu::noinline]] static void multiply(Scores& scores, const Panel<kDepth>& rows,
                                         const Tokens<kDepth>& tokens) {
    for (int vector = 0; vector < kVectors; vector += kHeld) {
      for (int token = 0; token < tokens.count; token += kBroadcasts) {
        sum_products<kDepth, 1>(tokens.at[token], rows.at, vector, kDepth,
                                [&](int i, int v, Value sum) { scores[token + i][v] = sum; });
      }
    }
  }

  /// Multiplies each row of `sums` by its `decay`, and adds the tokens' first columns times that
  /// row's weights.
  template <int kDepth, int kPitch>
  [[gnu::noinline]] static void accumulate(Panel<kDepth>& sums, const Column& decay,
                                           const Scores& weights, const Tokens<kPitch>& tokens) {
    for (int vector = 0; vector < kVectors; vector += kHeld) {
      for (int depth = 0; depth < kDepth; depth += kBroadcasts) {
        sum_products<1, kPitch>(&tokens.at[0][depth], weights, vector, tokens.count,
                                [&](int i, int v, Value sum) {
                                  sums.at[depth + i][v] = sums.at[depth + i][v] * decay[v] + sum;
                                });
      }
    }
  }

 private:
  /// A product keeps `kBroadcasts` times `kHeld` sums in registers.
  static constexpr int kHeld = smallest(kVectors, Config::kRegisters / 8);
  static constexpr int kBroadcasts = Config::kRegisters >= 32 * kHeld / 2 ? 8 : 4;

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
