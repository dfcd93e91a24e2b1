#pragma once

#include "attention/dropout.hpp"
#include "attention/score_mod.hpp"
#include "kit/ptx/math.hpp"
#include "kit/tile/fragment.hpp"

namespace structjit::kernels {

/// LseDelta holds the LSE times this.
template <class Data>
inline constexpr float kLseUnit = kIs16Bit<Data> ? kLog2OfE : 1;

/// The elements of a lane's fragment that a mask's function or dropout keeps: a bit for each.
struct ShownElements {
  u32 rows[2] = {~0U, ~0U};

  static u32 bit_of(int i) { return 1U << (i / 4 * 2 + i % 2); }
  bool has(int i) const { return (rows[i / 2 % 2] & bit_of(i)) != 0; }

  template <int kColumns>
  void apply(AccFragment<kColumns>& fragment, float hidden) const {
#pragma unroll
    for (int i = 0; i < fragment.kCount; ++i) {
      if (!has(i)) fragment.at[i] = hidden;
    }
  }
};

/// An element by a run-time index, without moving the array to local memory.
template <class T, int kCount>
T pick(const T (&values)[kCount], int index) {
  T value = values[0];
#pragma unroll
  for (int i = 1; i < kCount; ++i) value = index == i ? values[i] : value;
  return value;
}

/// The score's functions and the per-token masks, for one accumulator fragment of S. In every call
/// its columns are the tokens of a Walk's `step`, and `i` is known when compiling.
///
/// Unless `kMayPad`, every row and column of the step exists.
template <class Config>
class FragmentScores {
  using Mod = ScoreMod<Config>;
  static constexpr bool kRowsAreKeys = requires { requires Config::kKvResident; };

 public:
  FragmentScores() = default;

  /// A K tile gives the `query_head` that is being streamed. A Q tile has its own.
  FragmentScores(const AttentionArguments& arguments, const Tile& tile, int first_row,
                 int query_head = -1)
      : arguments_(&arguments), tile_(&tile), band_(tile.band), mod_(arguments) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + AccFragment<8>::row_of(2 * half);
      // If the compiler can see that the rows are 8 apart, a function of i - j reads half as much.
      const auto [head, token] =
          kHasOneHead ? TileRow{tile.first_head, tile.tokens.begin + row} : tile.row(row);
      tokens_[half] = token;
      heads_[half] = query_head < 0 ? head : query_head;
      if constexpr (Config::kAlibi)
        alibi_[half] = slope_of(arguments, tile.queries.batch, heads_[half]);
    }
  }

  /// Both are positive, and left to the multiply-add in front of the exponential.
  static float scale(const AttentionArguments& arguments) { return Mod(arguments).unit(); }
  static float factor(const AttentionArguments& arguments) { return scale(arguments) * kLog2OfE; }

  /// Turns dot products into logits, in units of `scale`.
  template <bool kMayPad, int kColumns, class Step>
  void to_logits(AccFragment<kColumns>& dots, const Step& step) const {
#pragma unroll
    for (int i = 0; i < dots.kCount; ++i)
      dots.at[i] = mod_.template apply<float>(dots.at[i], inputs_of<kMayPad, kColumns>(step, i));
  }

  /// The same, and returns their derivatives by the scaled scores.
  template <bool kMayPad, int kColumns, class Step>
  AccFragment<kColumns> to_logits_and_slopes(AccFragment<kColumns>& dots, const Step& step) const {
    AccFragment<kColumns> slopes;
#pragma unroll
    for (int i = 0; i < dots.kCount; ++i) {
      const auto [value, slope] =
          mod_.template apply<user::Dual<float>>(dots.at[i], inputs_of<kMayPad, kColumns>(step, i));
      dots.at[i] = value;
      slopes.at[i] = slope;
    }
    return slopes;
  }

  /// Reads the bias element by element, with any strides.
  template <int kColumns, class Step>
  void add_bias(AccFragment<kColumns>& logits, const Step& step) const {
    if (arguments_->bias.data == nullptr) return;  // It has no element, and no score counts.
#pragma unroll
    for (int i = 0; i < logits.kCount; ++i) {
      const ScorePosition at = position_of<true>(i / 2 % 2, column_of<kColumns>(step, i));
      logits.at[i] = __fadd_rn(logits.at[i], bias_at<Config>(*arguments_, at));
    }
  }

  /// `gradient_of(i)` is that of a logit, and `weights` is masked.
  template <int kColumns, class Step, class GradientOf>
  void scatter_bias(const AccFragment<kColumns>& weights, const Step& step,
                    const GradientOf& gradient_of) const {
#pragma unroll
    for (int i = 0; i < weights.kCount; ++i) {
      const bool counts = weights.at[i] != 0 && tokens_[i / 2 % 2] < tile_->tokens.end;
      add_to_bias_gradient<Config>(*arguments_,
                                   position_of<true>(i / 2 % 2, column_of<kColumns>(step, i)),
                                   counts ? gradient_of(i) : 0);
    }
  }

  /// The weights that dropout keeps.
  template <int kColumns, class Step>
  ShownElements find_kept(const Step& step) const {
    const Dropout& dropout = arguments_->dropout;
    const i64 seed = __ldg(dropout.seed);
    const auto hash_of = [&](bool of_keys, int half, int token) {
      return (of_keys ? TokenHash::of_keys(seed)
                      : TokenHash::of_queries(seed, tile_->queries.batch, heads_[half]))(token);
    };
    ShownElements kept{{0, 0}};
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) {
      const int half = i / 2 % 2;
      const auto [origin, offset] = column_of<kColumns>(step, i);
      if (is_kept(dropout, hash_of(kRowsAreKeys, half, tokens_[half]),
                  hash_of(!kRowsAreKeys, 0, origin + offset)))
        kept.rows[half] |= kept.bit_of(i);
    }
    return kept;
  }

  /// Writes `value` wherever a row does not see a column. Only a masked step needs it.
  template <int kColumns, class Step>
  void apply_mask(AccFragment<kColumns>& fragment, const Step& step, float value) const {
#pragma unroll
    for (int i = 0; i < fragment.kCount; ++i) {
      const auto [origin, offset] = column_of<kColumns>(step, i);
      if (!band_.seen_by<Config::kPadding>(tokens_[i / 2 % 2]).from(origin).holds(offset))
        fragment.at[i] = value;
    }
  }

  /// For a partial step.
  template <int kColumns, class Step, int kPieces>
  ShownElements find_shown(const Step& step, const PartialPieces<kPieces>& pieces) const {
    constexpr int kBits = kColumns / kPieces / kWordsInRow;
    constexpr u32 kWhole = ~0U >> (32 - kBits);
    ShownElements shown{{0, 0}};
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const u32* bits = pieces.bits[piece];
      const int first = step.first[piece];
      u32 own[] = {kWhole, kWhole};
      if (bits != nullptr) [[likely]] {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          own[half] = __ldg(bits + u32(tokens_[half]) % Config::kBlock * kWordsInRow +
                            lane_index() % kWordsInRow);
          if constexpr (kBits < 32) own[half] >>= u32(first) % Config::kBlock / kWordsInRow;
        }
      } else if ((pieces.partial >> piece & 1) != 0) {
        own[0] = own[1] = 0;
#pragma unroll 2
        for (int bit = 0; bit < kBits; ++bit) {
          const Column column{first + AccFragment<8>::column_of(0), bit / 2 * 8 + bit % 2};
#pragma unroll
          for (int half = 0; half < 2; ++half)
            own[half] |= u32{mask_keeps<Config>(*arguments_, position_of<true>(half, column))}
                         << bit;
        }
      }
#pragma unroll
      for (int half = 0; half < 2; ++half)
        shown.rows[half] |= (own[half] & kWhole) << piece * kBits;
    }
    return shown;
  }

  /// Whether `to_weights` must work `exactly`, since one of a warp's log-sum-exps is so large that
  /// its rounding would show in the results. Each lane looks at `kCount` of them.
  template <int kCount, class LseAt>
  static bool needs_exact_scores(const LseAt& lse_at) {
    if constexpr (!kIs16Bit<typename Config::Data>) return true;
    bool is_large = false;
#pragma unroll
    for (int i = 0; i < kCount; ++i) is_large |= fabsf(lse_at(i)) > 0x1p11F;
    return __any_sync(kWholeWarp, is_large);
  }

  /// Recomputes P from the logits. `lse_of(i)` is that of an element's query. Apply the masks
  /// afterwards.
  ///
  /// If `exactly`, a score is rounded as its LSE was. So a key that dominates its row gets a weight
  /// of 1, and none gets more, however large the scores are.
  template <int kColumns, class Step, class LseOf>
  void to_weights(AccFragment<kColumns>& logits, const Step& step, bool exactly,
                  const LseOf& lse_of) const {
    // A function or a bias may give the lowest float, which has no room to grow.
    constexpr float kUnit = Config::kHasRemainders ? 1 : kLseUnit<typename Config::Data>;
    const float scale = mod_.unit();
    if (__builtin_expect(exactly, false)) {
#pragma unroll
      for (int i = 0; i < logits.kCount; ++i) {
        float exponent = __fmul_rn(__fmul_rn(logits.at[i], scale), kUnit);
        if constexpr (Config::kHasRemainders) {
          const ScorePosition at = position_of<true>(i / 2 % 2, column_of<kColumns>(step, i));
          const float* lse = tile_->queries.template row<const float>(arguments_->lse, at.h, at.i);
          exponent = (exponent - usable_lse(lse[0])) - lse[arguments_->lse.stride];
        } else {
          exponent -= lse_of(i);
        }
        logits.at[i] = exp2_approx((exponent > 0 ? 0 : exponent) * (kLog2OfE / kUnit));
      }
    } else {
#pragma unroll
      for (int i = 0; i < logits.kCount; ++i)
        logits.at[i] = exp2_approx(fmaf(logits.at[i], scale * kLog2OfE, -lse_of(i)));
    }
  }

  /// Adds to the captures' gradients. `gradient_of(i)` is that of a logit, and `weights` is masked.
  /// It is a loop, since each of a function's reads would be one more copy of it for each element.
  template <int kColumns, class Step, class Gradients, class GradientOf>
  void scatter(Gradients& gradients, const AccFragment<kColumns>& dots,
               const AccFragment<kColumns>& weights, const Step& step,
               const GradientOf& gradient_of) const {
    float own_gradients[kColumns / 2];
    float own_dots[kColumns / 2];
#pragma unroll
    for (int i = 0; i < dots.kCount; ++i) {
      const bool counts = weights.at[i] != 0 && tokens_[i / 2 % 2] < tile_->tokens.end;
      own_gradients[i] = counts ? gradient_of(i) : 0;
      own_dots[i] = dots.at[i];
    }
#pragma unroll 1
    for (u32 n = 0; n < dots.kCount; ++n) {
      const u32 in_row = n % (kColumns / 4);
      const u32 i = in_row / 2 * 4 + n / (kColumns / 4) * 2 + in_row % 2;
      gradients.add(mod_.differentiate(gradients, own_gradients[i], own_dots[i],
                                       inputs_of<true, kColumns>(step, i)));
    }
  }

  /// The same for a step with no padding and a function of i - j, which likely reads one element
  /// along each diagonal. Atomic additions to one address take turns, so those are joined first.
  template <int kColumns, class Step, class Gradients, class GradientOf>
  void scatter_diagonals(Gradients& gradients, const AccFragment<kColumns>& dots,
                         const AccFragment<kColumns>& weights, const Step& step,
                         const GradientOf& gradient_of) const {
    const auto term_of = [&](int i) {
      return mod_.differentiate(gradients, weights.at[i] != 0 ? gradient_of(i) : 0, dots.at[i],
                                inputs_of<false, kColumns>(step, i));
    };
    // An addition is a branch, which no shuffle passes. So several diagonals are joined at once.
    constexpr int kDiagonals = kColumns / 4 + 2;
    constexpr int kAtOnce = 6;
#pragma unroll
    for (int first = 0; first < kDiagonals; first += kAtOnce) {
      typename Gradients::Term terms[kAtOnce];
#pragma unroll
      for (int n = first; n < smallest(first + kAtOnce, kDiagonals); ++n) {
        // The lower row's element lies 8 down and 8 across from the upper row's.
        const int upper = n / 2 * 4 + n % 2 - 4;
        const int lower = upper + 6;
        auto& term = terms[n - first] = term_of(upper >= 0 ? upper : lower);
        if (upper >= 0 && lower < dots.kCount) term.join(term_of(lower));
      }
#pragma unroll
      for (int bit = 1; bit <= 2; bit *= 2) {
        // Nine lanes on is two down and two across.
        const bool receives = (lane_index() & bit) == 0;
#pragma unroll
        for (int n = first; n < smallest(first + kAtOnce, kDiagonals); ++n)
          terms[n - first].join_lane(lane_index() + (receives ? 9 * bit : -9 * bit), receives);
      }
#pragma unroll
      for (int n = first; n < smallest(first + kAtOnce, kDiagonals); ++n) terms[n - first].commit();
    }
  }

 private:
  static constexpr bool kHasOneHead =
      (kHasFunctions<Config> || Config::kAlibi || Config::kHasBias || Config::kDropout) &&
      (requires { Config::kWarpgroups; } || kRowsAreKeys);

  /// A token, as a part that a lane has once for each piece and a part that is a constant.
  struct Column {
    int origin;
    int offset;
  };

  template <int kColumns, class Step>
  static Column column_of(const Step& step, int i) {
    constexpr int kPieceTokens = kColumns / (sizeof(step.first) / sizeof(int));
    const int column = i / 4 * 8 + i % 2;
    return {pick(step.first, column / kPieceTokens) + AccFragment<8>::column_of(0),
            column % kPieceTokens};
  }

  template <bool kMayPad>
  ScorePosition position_of(int half, Column own) const {
    int column = own.origin + own.offset;
    const int row = kMayPad ? existing_token(pick(tokens_, half), band_.rows) : tokens_[half];
    if constexpr (kMayPad) column = existing_token(column, band_.columns);
    __builtin_assume(row >= 0 && column >= 0);
    const int difference = kMayPad || !kHasOneHead
                               ? row - column
                               : (tokens_[0] - own.origin) + (8 * half - own.offset);
    return ScorePosition::of<Config>(*tile_, pick(heads_, half), row, column, difference);
  }

  template <bool kMayPad, int kColumns, class Step>
  typename Mod::Inputs inputs_of(const Step& step, int i) const {
    const int half = i / 2 % 2;
    const auto [origin, offset] = column_of<kColumns>(step, i);
    typename Mod::Inputs inputs{};
    if constexpr (Config::kHasScoreMod)
      inputs.position = position_of<kMayPad>(half, {origin, offset});
    if constexpr (Config::kAlibi) {
      inputs.alibi_slope = pick(alibi_, half);
      inputs.distance =
          kHasOneHead
              ? static_cast<float>(band_.diagonal(tokens_[0]) - origin) + (8 * half - offset)
              : static_cast<float>(band_.diagonal(pick(tokens_, half)) - origin) - offset;
    }
    return inputs;
  }

  const AttentionArguments* arguments_;
  const Tile* tile_;
  Band band_;
  Mod mod_;
  int tokens_[2];
  int heads_[2];
  float alibi_[2];
};

/// The gradient of a weight that dropout keeps grows as the weight did, and that of any other is 0.
template <int kColumns>
void drop_gradients(AccFragment<kColumns>& gradients, ShownElements kept, float growth) {
#pragma unroll
  for (int i = 0; i < gradients.kCount; ++i)
    gradients.at[i] = kept.has(i) ? gradients.at[i] * growth : 0;
}

/// dS = P * (dP - delta), times the slope of the score's functions. Apply the masks afterwards.
template <int kColumns, class DeltaOf>
void to_score_gradients(AccFragment<kColumns>& gradients, const AccFragment<kColumns>& weights,
                        const AccFragment<kColumns>& slopes, const DeltaOf& delta_of) {
#pragma unroll
  for (int i = 0; i < gradients.kCount; ++i) {
    gradients.at[i] = weights.at[i] * slopes.at[i] * (gradients.at[i] - delta_of(i));
  }
}

}  // namespace structjit::kernels
