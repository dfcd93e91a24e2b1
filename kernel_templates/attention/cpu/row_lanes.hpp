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

/// e^x for x up to about 0. What is too small to count becomes 0, so that no product with it is
/// subnormal, which would be slow.
template <int N>
Vector<float, N> softmax_exp(Vector<float, N> x) {
  using Value = Vector<float, N>;
  constexpr float kRounder = 0x1.8p23F + 127;  // Adding it leaves the exponent in the low bits.
  const Value shifted = x * kLog2OfE + kRounder;
  const Value r = x * kLog2OfE - (shifted - kRounder);
  // A Chebyshev fit of 2^r on [-1/2, 1/2].
  Value series = r * 1.5461445e-4F + 1.3400428e-3F;
  series = series * r + 9.6180567e-3F;
  series = series * r + 5.5503272e-2F;
  series = series * r + 2.4022651e-1F;
  series = series * r + 6.9314721e-1F;
  series = series * r + 1;
  return x < -100 * kLogOf2 ? Value(0)
                            : series * bit_cast<Value>(bit_cast<Vector<u32, N>>(shifted) << 23);
}

/// Turns the dot products of one vector of a tile's rows into logits. Both passes round them alike,
/// so the weight of a key that dominates its row is exactly 1 in the backward pass, at any score.
template <class Config>
class Logits {
  static constexpr int kLanes = Config::kLanes;
  using Value = Vector<float, kLanes>;
  using Integers = Vector<int, kLanes>;

 public:
  struct Logit {
    Value value;
    Value slope;  ///< The derivative of the soft cap.
  };

  Logits() = default;

  /// A K tile gives the `query_head` that is being streamed. A Q tile has its own.
  Logits(const AttentionArguments& arguments, const Tile& tile, int vector, int query_head = -1)
      : inner_(Config::kSoftcap ? arguments.scale / arguments.softcap : 1),
        outer_(Config::kSoftcap ? arguments.softcap : arguments.scale) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const auto [head, token] = tile.row(vector * kLanes + lane);
      const Interval seen = tile.band.seen_by(token);
      begin_[lane] = seen.begin;
      end_[lane] = seen.end;
      if constexpr (Config::kAlibi) {
        diagonal_[lane] = tile.band.diagonal(token);
        alibi_[lane] = slope_of(arguments, tile.queries.batch, query_head < 0 ? head : query_head);
      }
    }
  }

  Logit of(Value dot, int column) const {
    Logit logit{dot * outer_, Value(1)};
    if constexpr (Config::kSoftcap) {
      const Value capped = hyperbolic_tangent<kLanes>(dot * inner_);
      logit = {capped * outer_, 1 - capped * capped};
    }
    if constexpr (Config::kAlibi) {
      logit.value -= alibi_ * magnitude(__builtin_convertvector(diagonal_ - column, Value));
    }
    return logit;
  }

  /// `value` in the rows that see `column`, and `otherwise` in the rest.
  Value where_seen(int column, Value value, float otherwise) const {
    return begin_ <= column && column < end_ ? value : Value(otherwise);
  }

 private:
  float inner_;
  float outer_;
  Integers begin_;
  Integers end_;
  Integers diagonal_;
  Value alibi_;
};

}  // namespace structjit::kernels
