#pragma once

#include "attention/score_mod.hpp"
#include "kit/ptx/math.hpp"
#include "kit/tile/fragment.hpp"

namespace structjit::kernels {

/// LseDelta holds the LSE times this.
template <class Data>
inline constexpr float kLseUnit = kIs16Bit<Data> ? kLog2OfE : 1;

/// The elements of a lane's fragment that a mask's function shows, a bit for each.
struct ShownElements {
  u64 bits = ~u64{0};

  template <int kColumns>
  void apply(AccFragment<kColumns>& fragment, float hidden) const {
#pragma unroll
    for (int i = 0; i < fragment.kCount; ++i) {
      if ((static_cast<u32>(bits >> i / 32 * 32) & 1U << i % 32) == 0) fragment.at[i] = hidden;
    }
  }
};

/// The score's functions and the per-token masks, for one accumulator fragment of S. In every call
/// its columns are the tokens of a Walk's `step`, and `i` is known when compiling.
///
/// Unless `kMayPad`, every row and column of the step exists.
template <class Config>
class FragmentScores {
  using Mod = ScoreMod<Config>;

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

  /// Writes `value` wherever a row does not see a column. Only a masked step needs it.
  template <int kColumns, class Step>
  void apply_mask(AccFragment<kColumns>& fragment, const Step& step, float value) const {
#pragma unroll
    for (int i = 0; i < fragment.kCount; ++i) {
      const auto [origin, offset] = column_of<kColumns>(step, i);
      if (!band_.seen_by(tokens_[i / 2 % 2]).from(origin).holds(offset)) fragment.at[i] = value;
    }
  }

  /// For a partial step. The mask's function runs only in the cells where it both shows and hides.
  template <int kColumns, class Step>
  ShownElements find_shown(const Step& step) const {
    constexpr int kPieces = sizeof(step.first) / sizeof(int);
    constexpr int kCellColumns = smallest(kColumns / kPieces, kCellTokens);
    constexpr int kCells = kColumns / kPieces / kCellColumns;
    constexpr int kElements = kCellColumns / 2;
    u64 shown = 0;
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const int first = step.first[piece];
      const auto cells_in = [&](int half) {
        return cells_of<Config>(*arguments_, *tile_, heads_[half],
                                existing_token(tokens_[half], tile_->tokens.end), first);
      };
      const CellFlags upper = cells_in(0);
      const CellFlags lower = kHasOneHead ? upper : cells_in(1);
      const u32 shows = upper.shows | lower.shows;
      const u32 hides = upper.hides | lower.hides;
#pragma unroll
      for (int cell = 0; cell < kCells; ++cell) {
        if ((shows & ~hides) >> cell & 1)
          shown |= ((u64{1} << kElements) - 1) << (piece * kCells + cell) * kElements;
      }
#pragma unroll 1
      for (u32 mixed = shows & hides & ((1U << kCells) - 1); mixed != 0; mixed &= mixed - 1) {
        const int cell = __ffs(mixed) - 1;
        u32 own = 0;
#pragma unroll
        for (int i = 0; i < kElements; ++i) {
          const int column = first + cell * kCellColumns + AccFragment<16>::column_of(i);
          own |= u32{mask_keeps<Config>(*arguments_, position_of<true>(i / 2 % 2, column))} << i;
        }
        shown |= u64{own} << (piece * kCells + cell) * kElements;
      }
    }
    return {shown};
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
  template <int kColumns, class LseOf>
  void to_weights(AccFragment<kColumns>& logits, bool exactly, const LseOf& lse_of) const {
    constexpr float kUnit = kLseUnit<typename Config::Data>;
    const float scale = mod_.unit();
    if (__builtin_expect(exactly, false)) {
#pragma unroll
      for (int i = 0; i < logits.kCount; ++i) {
        const float exponent = __fmul_rn(__fmul_rn(logits.at[i], scale), kUnit) - lse_of(i);
        logits.at[i] = exp2_approx((exponent > 0 ? 0 : exponent) * (kLog2OfE / kUnit));
      }
    } else {
#pragma unroll
      for (int i = 0; i < logits.kCount; ++i)
        logits.at[i] = exp2_approx(fmaf(logits.at[i], scale * kLog2OfE, -lse_of(i)));
    }
  }

  /// Adds to the captures' gradients. `gradient_of(i)` is that of a logit, and `weights` is masked.
  template <bool kMayPad, int kColumns, class Step, class Gradients, class GradientOf>
  void scatter(Gradients& gradients, const AccFragment<kColumns>& dots,
               const AccFragment<kColumns>& weights, const Step& step,
               const GradientOf& gradient_of) const {
    constexpr int kPairs = kColumns / 8;
    // Down the diagonals, along which a function of i - j reads one element.
#pragma unroll
    for (int n = 0; n < dots.kCount; ++n) {
      const int half = n % 2;
      const int i = (n / 2 % kPairs + half) % kPairs * 4 + half * 2 + n / (2 * kPairs);
      const bool counts = weights.at[i] != 0 && (!kMayPad || tokens_[half] < tile_->tokens.end);
      mod_.scatter(gradients, counts ? gradient_of(i) : 0, dots.at[i],
                   inputs_of<kMayPad, kColumns>(step, i));
    }
  }

 private:
  static constexpr bool kHasOneHead =
      kHasFunctions<Config> &&
      (requires { Config::kWarpgroups; } || requires { requires Config::kKvResident; });

  /// A token, as a part that a lane has once for each piece and a part that is a constant.
  struct Column {
    int origin;
    int offset;
  };

  template <int kColumns, class Step>
  static Column column_of(const Step& step, int i) {
    constexpr int kPieceTokens = kColumns / (sizeof(step.first) / sizeof(int));
    const int column = i / 4 * 8 + i % 2;
    return {step.first[column / kPieceTokens] + AccFragment<8>::column_of(0),
            column % kPieceTokens};
  }

  template <bool kMayPad>
  ScorePosition position_of(int half, int column) const {
    const int row = kMayPad ? existing_token(tokens_[half], band_.rows) : tokens_[half];
    if constexpr (kMayPad) column = existing_token(column, band_.columns);
    __builtin_assume(row >= 0 && column >= 0);
    return ScorePosition::of<Config>(*tile_, heads_[half], row, column);
  }

  template <bool kMayPad, int kColumns, class Step>
  typename Mod::Inputs inputs_of(const Step& step, int i) const {
    const int half = i / 2 % 2;
    const auto [origin, offset] = column_of<kColumns>(step, i);
    typename Mod::Inputs inputs{};
    if constexpr (Config::kHasScoreMod)
      inputs.position = position_of<kMayPad>(half, origin + offset);
    if constexpr (Config::kAlibi) {
      inputs.alibi_slope = alibi_[half];
      inputs.distance = static_cast<float>(band_.diagonal(tokens_[half]) - origin) - offset;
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
