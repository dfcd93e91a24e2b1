#pragma once

#include "attention/tile.hpp"
#include "kit/ptx/math.hpp"
#include "kit/tile/fragment.hpp"

namespace structjit::kernels {

/// LseDelta holds the LSE times this.
template <class Data>
inline constexpr float kLseUnit = kIs16Bit<Data> ? kLog2OfE : 1;

/// Soft cap, ALiBi and the per-token mask, for one accumulator fragment of S. In every call its
/// columns are the tokens of a Walk's `step`, and `i` is known when compiling.
template <class Config>
class FragmentScores {
 public:
  struct Logit {
    float value;  ///< Times `scale` it is the score, and times `factor` that in base 2.
    float slope;  ///< The derivative of the soft cap.
  };

  FragmentScores() = default;

  /// A K tile gives the `query_head` that is being streamed. A Q tile has its own.
  FragmentScores(const AttentionArguments& arguments, const Tile& tile, int first_row,
                 int query_head = -1)
      : band_(tile.band),
        inner_(Config::kSoftcap ? arguments.scale / arguments.softcap : 1),
        outer_(outer_of(arguments)) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto [head, token] = tile.row(first_row + AccFragment<8>::row_of(2 * half));
      tokens_[half] = token;
      if constexpr (Config::kAlibi) {
        alibi_[half] = slope_of(arguments, tile.queries.batch, query_head < 0 ? head : query_head);
      }
    }
  }

  /// Both are positive, and left to the multiply-add in front of the exponential.
  static float scale(const AttentionArguments& arguments) {
    return Config::kAlibi ? 1 : outer_of(arguments);
  }
  static float factor(const AttentionArguments& arguments) { return scale(arguments) * kLog2OfE; }

  template <int kColumns, class Step>
  Logit logit(const AccFragment<kColumns>& dots, const Step& step, int i) const {
    Logit result{dots.at[i], 1};
    if constexpr (Config::kSoftcap) {
      result.value = cap(result.value * inner_);
      result.slope = 1 - result.value * result.value;
    }
    if constexpr (Config::kAlibi) {
      const auto [origin, offset] = column_of<kColumns>(step, i);
      const float distance =
          static_cast<float>(band_.diagonal(tokens_[i / 2 % 2]) - origin) - offset;
      result.value = fmaf(result.value, outer_, -__fmul_rn(alibi_[i / 2 % 2], fabsf(distance)));
    }
    return result;
  }

  /// Turns dot products into logits. Without a soft cap or ALiBi they are that already.
  template <int kColumns, class Step>
  void to_logits(AccFragment<kColumns>& dots, const Step& step) const {
#pragma unroll
    for (int i = 0; i < dots.kCount; ++i) dots.at[i] = logit(dots, step, i).value;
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

  /// Recomputes P from S, and returns the soft cap's slopes. `lse_of(i)` is that of an element's
  /// query. Apply the mask afterwards.
  ///
  /// If `exactly`, a score is rounded as its LSE was. So a key that dominates its row gets a weight
  /// of 1, and none gets more, however large the scores are.
  template <int kColumns, class Step, class LseOf>
  AccFragment<kColumns> to_weights(AccFragment<kColumns>& dots, const Step& step, bool exactly,
                                   const LseOf& lse_of) const {
    constexpr float kUnit = kLseUnit<typename Config::Data>;
    const float scale = Config::kAlibi ? 1 : outer_;
    AccFragment<kColumns> slopes;
#pragma unroll
    for (int i = 0; i < dots.kCount; ++i) {
      const auto [value, slope] = logit(dots, step, i);
      dots.at[i] = value;
      slopes.at[i] = slope;
    }
    if (__builtin_expect(exactly, false)) {
#pragma unroll
      for (int i = 0; i < dots.kCount; ++i) {
        const float exponent = __fmul_rn(__fmul_rn(dots.at[i], scale), kUnit) - lse_of(i);
        dots.at[i] = exp2_approx((exponent > 0 ? 0 : exponent) * (kLog2OfE / kUnit));
      }
    } else {
#pragma unroll
      for (int i = 0; i < dots.kCount; ++i)
        dots.at[i] = exp2_approx(fmaf(dots.at[i], scale * kLog2OfE, -lse_of(i)));
    }
    return slopes;
  }

 private:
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

  static float outer_of(const AttentionArguments& arguments) {
    return Config::kSoftcap ? arguments.softcap : arguments.scale;
  }

  /// The instruction is good to 11 bits, which is enough for bf16 alone.
  static float cap(float x) {
    if constexpr (!kSame<typename Config::Data, BFloat>) return tanhf(x);
    return tanh_approx(x);
  }

  Band band_;
  float inner_;
  float outer_;
  int tokens_[2];
  float alibi_[2];
};

/// dS = P * (dP - delta), times the soft cap's slope. Apply the mask afterwards.
template <int kColumns, class DeltaOf>
void to_score_gradients(AccFragment<kColumns>& gradients, const AccFragment<kColumns>& weights,
                        const AccFragment<kColumns>& slopes, const DeltaOf& delta_of) {
#pragma unroll
  for (int i = 0; i < gradients.kCount; ++i) {
    gradients.at[i] = weights.at[i] * slopes.at[i] * (gradients.at[i] - delta_of(i));
  }
}

/// One number for each of a lane's two rows of an accumulator fragment.
struct RowPair {
  float at[2];
};

template <int kColumns>
void scale_rows(AccFragment<kColumns>& fragment, RowPair factors) {
#pragma unroll
  for (int i = 0; i < fragment.kCount; ++i) fragment.at[i] *= factors.at[i / 2 % 2];
}

struct SoftmaxResult {
  RowPair normalisers;  ///< 0 for a row that saw no key.
  RowPair lse;
};

/// The online softmax of one fragment's rows. `factor` and `scale` are those of FragmentScores.
///
/// For 16-bit data one multiply-add scales a logit and subtracts the row maximum, as in
/// FlashAttention. That rounds the maximum, which float32 would notice, so there they are two
/// steps.
template <class Data>
class OnlineSoftmax {
 public:
  /// Turns logits into weights. Returns the factors for all that was summed before.
  template <int kColumns>
  RowPair update(AccFragment<kColumns>& logits, float factor) {
    RowPair decay;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto element = [&](int n) -> float& { return logits.at[n / 2 * 4 + half * 2 + n % 2]; };
      float maxima[] = {row_max_[half], element(0)};
#pragma unroll
      for (int n = 1; n < kColumns / 4; ++n) maxima[n % 2] = fmaxf(maxima[n % 2], element(n));
      float row_max = fmaxf(maxima[0], maxima[1]);
      row_max = fmaxf(row_max, shuffle_xor(row_max, 1));
      row_max = fmaxf(row_max, shuffle_xor(row_max, 2));

      const float base = row_max == -infinity() ? 0 : row_max;
      decay.at[half] = exp2_approx((row_max_[half] - base) * factor);
      row_max_[half] = row_max;
      const float multiplier = safe_factor(base, factor);
      const float offset = __fmul_rn(-base, multiplier);
      float total = row_sum_[half] * decay.at[half];
#pragma unroll
      for (int n = 0; n < kColumns / 4; ++n) {
        total += element(n) = exp2_approx(kIs16Bit<Data> ? fmaf(element(n), multiplier, offset)
                                                         : (element(n) - base) * factor);
      }
      row_sum_[half] = total;
    }
    return decay;
  }

  /// If one key dominates a row, the log-sum-exp is exactly its rounded score.
  SoftmaxResult finish(float scale) const {
    SoftmaxResult result;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float total = row_sum_[half];
      total += shuffle_xor(total, 1);
      total += shuffle_xor(total, 2);
      result.normalisers.at[half] = total == 0 ? 0 : __fdividef(1, total);
      const float row_max = row_max_[half];
      float log_total = __log2f(total);
      if (kIs16Bit<Data> && total != 0) {
        const float multiplier = safe_factor(row_max, scale * kLog2OfE);
        log_total -= fmaf(row_max, multiplier, __fmul_rn(-row_max, multiplier));
      }
      result.lse.at[half] = fmaf(log_total, kLogOf2, __fmul_rn(row_max, scale));
    }
    return result;
  }

 private:
  /// The maximum's own exponent is what rounding took from `base * factor`, and past 2^24 that
  /// could overflow. Scores so large have no fraction left, so a power of two serves, which is
  /// exact.
  static float safe_factor(float base, float factor) {
    const float exact = __uint_as_float(__float_as_uint(factor) & 0x7f800000);
    return fabsf(base * factor) < 0x1p24F ? factor : exact;
  }

  float row_max_[2] = {-infinity(), -infinity()};
  float row_sum_[2] = {0, 0};  ///< Of this lane's columns alone.
};

}  // namespace structjit::kernels
