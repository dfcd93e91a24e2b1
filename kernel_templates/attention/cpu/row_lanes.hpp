#pragma once

#include "attention/cpu/token_rows.hpp"
#include "attention/walk.hpp"
#include "kit/simd/bfloat_pairs.hpp"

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
///
/// With `kPairs`, the products take two bfloat16 terms in each lane.
template <class Config>
struct RowLanes {
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kVectors = Config::kVectors;
  static constexpr int kStep = Config::kStep;
  static constexpr bool kPairs = Config::kPairs;
  /// Which tokens make a pair depends on where a step starts, and that could change a row's bits.
  static constexpr bool kPairsTokens = kPairs && !Config::kInvariant;
  /// The tokens whose weights fill a vector register.
  static constexpr int kTokensInVector = 1;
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

    /// For `multiply`, in pairs if it takes them. Rows that are padding become zeros.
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
      for (int i = 0; kPairs && i < kDepth / 2; ++i) {
        for (int v = 0; v < kVectors; ++v)
          at[i][v] = pair_up<kLanes>(at[2 * i][v], at[2 * i + 1][v]);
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
    constexpr int kTerms = kPairs ? kDepth / 2 : kDepth;
    for (int token = 0; token < tokens.count; token += kBroadcasts) {
      alignas(kCacheLineBytes) float pairs[kPairs ? kBroadcasts * kTerms : 1];
      const float* own = tokens.at[token];
      if constexpr (kPairs) {
        for (int i = 0; i < kBroadcasts * kDepth; i += kLanes) {
          // They came from bfloat16, so the upper halves are exact.
          const auto halves = __builtin_convertvector(
              load_bytes<Vector<u32, kLanes>>(own + i) >> 16, Vector<u16, kLanes>);
          __builtin_memcpy(pairs + i / 2, &halves, sizeof(halves));
        }
        own = pairs;
      }
      for (int vector = 0; vector < kVectors; vector += kHeld) {
        sum_products<kPairs, kTerms, 1>(own, rows.at, vector, kTerms, [&](int i, int v, Value sum) {
          scores[token + i][v] = sum;
        });
      }
    }
  }

  /// Multiplies each row of `sums` by its `decay`, and adds the tokens' first columns times that
  /// row's weights.
  template <int kDepth, int kPitch>
  [[gnu::noinline]] static void accumulate(Panel<kDepth>& sums, const Column& decay,
                                           const Scores& weights, const Tokens<kPitch>& tokens) {
    if constexpr (kPairsTokens) {
      // Tokens::load has put zeros after an odd last token.
      const int count = (tokens.count + 1) / 2;
      Column weight_pairs[kStep / 2];
      Value token_pairs[kStep / 2][vectors_in(kDepth)];
      for (int i = 0; i < count; ++i) {
        for (int v = 0; v < kVectors; ++v) {
          const Value second = 2 * i + 1 < tokens.count ? weights[2 * i + 1][v] : Value(0);
          weight_pairs[i][v] = round_to_pairs<kLanes>(weights[2 * i][v], second);
        }
        auto* line = reinterpret_cast<float*>(token_pairs[i]);
        constexpr int kRun = kDepth % kLanes == 0 ? kLanes : kLanes / 2;
        for (int depth = 0; depth < kDepth; depth += kRun) {
          store_lanes<kRun>(line + depth,
                            pair_up<kRun>(load_lanes<kRun>(tokens.at[2 * i] + depth),
                                          load_lanes<kRun>(tokens.at[2 * i + 1] + depth)));
        }
      }
      add_weighted<true, vectors_in(kDepth) * kLanes>(
          sums, decay, weight_pairs, reinterpret_cast<const float*>(token_pairs), count);
    } else {
      add_weighted<false, kPitch>(sums, decay, weights, tokens.at[0], tokens.count);
    }
  }

 private:
  /// A product keeps `kBroadcasts` times `kHeld` sums in registers.
  static constexpr int kHeld = smallest(kVectors, Config::kRegisters / 8);
  static constexpr int kBroadcasts = Config::kRegisters >= 32 * kHeld / 2 ? 8 : 4;

  template <bool kInPairs, int kPitch, int kDepth>
  [[gnu::always_inline]] static void add_weighted(Panel<kDepth>& sums, const Column& decay,
                                                  const Column* weights, const float* tokens,
                                                  int count) {
    for (int vector = 0; vector < kVectors; vector += kHeld) {
      for (int depth = 0; depth < kDepth; depth += kBroadcasts) {
        sum_products<kInPairs, 1, kPitch>(
            tokens + depth, weights, vector, count, [&](int i, int v, Value sum) {
              sums.at[depth + i][v] = sums.at[depth + i][v] * decay[v] + sum;
            });
      }
    }
  }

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
  template <bool kInPairs, int kAcross, int kAlong, class Take>
  [[gnu::always_inline]] static void sum_products(const float* scalars, const Column* columns,
                                                  int first_vector, int count, const Take& take) {
    Value sums[kBroadcasts][kHeld] = {};
#pragma unroll 4
    for (i64 n = 0; n < count; ++n) {
#pragma unroll
      for (int i = 0; i < kBroadcasts; ++i) {
        const Value scalar = scalars[i * kAcross + n * kAlong];
#pragma unroll
        for (int v = 0; v < kHeld; ++v)
          sums[i][v] = add_terms<kInPairs>(scalar, columns[n][first_vector + v], sums[i][v]);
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
