#pragma once

#include "attention/cuda/scores.hpp"

namespace structjit::kernels {

/// One number for each of a lane's two rows of an accumulator fragment.
struct RowPair {
  float at[2];
};

template <int kColumns>
void scale_rows(AccFragment<kColumns>& fragment, RowPair factors) {
#pragma unroll
  for (int i = 0; i < fragment.kCount; ++i)
    fragment.at[i] = __fmul_rn(fragment.at[i], factors.at[i / 2 % 2]);
}

struct SoftmaxResult {
  RowPair normalisers;  ///< 0 for a row that saw no key.
  RowPair lse;
  RowPair lse_remainders;
};

/// Merges one query's softmaxes over disjoint keys, one after another. One that saw no key changes
/// no bit. Every rounding is spelt out, so all the kernels that merge agree.
class SoftmaxMerge {
 public:
  /// What the sums so far, and the next part's normalised ones, are multiplied by.
  struct Factors {
    float before;
    float next;

    float operator()(float sum, float term) const {
      return fmaf(next, term, __fmul_rn(before, sum));
    }
  };

  SoftmaxMerge() = default;

  /// A sink is a first part whose sums are 0.
  template <class Config>
  static SoftmaxMerge of_head(const AttentionArguments& arguments, int head) {
    SoftmaxMerge merge;
    if constexpr (Config::kSinks) {
      merge.peak_ = arguments.sinks.data[head * arguments.sinks.stride];
      merge.total_ = merge.peak_ == -infinity() ? 0 : 1;
    }
    return merge;
  }

  Factors add(float lse, float remainder) {
    const float peak = fmaxf(peak_, lse);
    const float base = peak == -infinity() ? 0 : peak;
    const Factors factors{exp2_approx((peak_ - base) * kLog2OfE),
                          exp2_approx(((lse - base) + remainder) * kLog2OfE)};
    peak_ = peak;
    total_ = fmaf(total_, factors.before, factors.next);
    return factors;
  }

  float normaliser() const { return total_ == 0 ? 0 : __frcp_rn(total_); }
  float lse() const { return fmaf(__log2f(total_), kLogOf2, peak_); }
  float lse_remainder() const {
    return total_ == 0 ? 0 : fmaf(__log2f(total_), kLogOf2, peak_ - lse());
  }

 private:
  float peak_ = -infinity();
  float total_ = 0;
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
      const Exponential weight_of = raise_maximum(half, fmaxf(maxima[0], maxima[1]), factor, decay);
#pragma unroll
      for (int n = 0; n < kColumns / 4; ++n) row_sum_[half] += element(n) = weight_of(element(n));
    }
    return decay;
  }

  /// The same under a mask's function. It passes over runs of columns that the whole warp hides.
  template <int kColumns>
  RowPair update_shown(AccFragment<kColumns>& logits, float factor, ShownElements shown) {
    constexpr int kRun = 8;  // Of a lane's elements.
    const u32 any = warp_or(shown.rows[0] | shown.rows[1]);
    const auto is_hidden = [&](int first) {
      return (any & ((1U << kRun / 2) - 1) << first / 2) == 0;
    };
    float maxima[] = {row_max_[0], row_max_[1]};
#pragma unroll
    for (int first = 0; first < logits.kCount; first += kRun) {
      if (is_hidden(first)) continue;
#pragma unroll
      for (int i = first; i < first + kRun; ++i) {
        if (!shown.has(i)) logits.at[i] = -infinity();
        maxima[i / 2 % 2] = fmaxf(maxima[i / 2 % 2], logits.at[i]);
      }
    }
    RowPair decay;
    const Exponential weight_of[] = {raise_maximum(0, maxima[0], factor, decay),
                                     raise_maximum(1, maxima[1], factor, decay)};
#pragma unroll
    for (int first = 0; first < logits.kCount; first += kRun) {
      if (is_hidden(first)) {
#pragma unroll
        for (int i = first; i < first + kRun; ++i) logits.at[i] = 0;
      } else {
#pragma unroll
        for (int i = first; i < first + kRun; ++i)
          row_sum_[i / 2 % 2] += logits.at[i] = weight_of[i / 2 % 2](logits.at[i]);
      }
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
      const float peak = __fmul_rn(row_max, scale);
      const float lse = result.lse.at[half] = fmaf(log_total, kLogOf2, peak);
      result.lse_remainders.at[half] = total == 0 ? 0 : fmaf(log_total, kLogOf2, peak - lse);
    }
    return result;
  }

 private:
  struct Exponential {
    float multiplier;
    float offset;  ///< After the product for 16-bit data, and otherwise before it.

    float operator()(float logit) const {
      return exp2_approx(kIs16Bit<Data> ? fmaf(logit, multiplier, offset)
                                        : (logit + offset) * multiplier);
    }
  };

  /// `row_max` is this lane's, and covers the steps before. It also rescales the row's sum.
  Exponential raise_maximum(int half, float row_max, float factor, RowPair& decay) {
    row_max = fmaxf(row_max, shuffle_xor(row_max, 1));
    row_max = fmaxf(row_max, shuffle_xor(row_max, 2));
    const float base = row_max == -infinity() ? 0 : row_max;
    decay.at[half] = exp2_approx((row_max_[half] - base) * factor);
    row_max_[half] = row_max;
    row_sum_[half] = __fmul_rn(row_sum_[half], decay.at[half]);
    if constexpr (!kIs16Bit<Data>) return {factor, -base};
    const float multiplier = safe_factor(base, factor);
    return {multiplier, __fmul_rn(-base, multiplier)};
  }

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
