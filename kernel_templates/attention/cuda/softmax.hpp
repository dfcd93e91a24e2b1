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

/// The runs of 16 columns in which some lane of a warp shows an element. Each is one A fragment.
struct ShownRuns {
  static constexpr int kElements = 8;  ///< Of a lane.
  u32 bits;

  static ShownRuns of(ShownElements shown) { return {warp_or(shown.rows[0] | shown.rows[1])}; }
  bool has(int first) const { return (bits & ((1U << kElements / 2) - 1) << first / 2) != 0; }
};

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
  struct Exponential {
    float multiplier;
    float offset;  ///< After the product for 16-bit data, and otherwise before it.

    float operator()(float logit) const {
      return exp2_approx(kIs16Bit<Data> ? fmaf(logit, multiplier, offset)
                                        : (logit + offset) * multiplier);
    }
  };

 public:
  /// The first half of a step: the factors for all that was summed before, and how each row's
  /// logits become weights.
  struct Raised {
    RowPair decay;
    Exponential weight_of[2];
  };

  template <int kColumns>
  Raised raise(const AccFragment<kColumns>& logits, float factor) {
    float maxima[2][2] = {{row_max_[0], logits.at[0]}, {row_max_[1], logits.at[2]}};
#pragma unroll
    for (int i = 1; i < logits.kCount; ++i)
      maxima[i / 2 % 2][i % 2] = fmaxf(maxima[i / 2 % 2][i % 2], logits.at[i]);
    return raise_to({fmaxf(maxima[0][0], maxima[0][1]), fmaxf(maxima[1][0], maxima[1][1])}, factor);
  }

  /// The same under a mask's function. It passes over the runs that the whole warp hides.
  template <int kColumns>
  Raised raise_shown(AccFragment<kColumns>& logits, float factor, ShownElements shown,
                     ShownRuns runs) {
    RowPair maxima{row_max_[0], row_max_[1]};
#pragma unroll
    for (int first = 0; first < logits.kCount; first += ShownRuns::kElements) {
      if (!runs.has(first)) continue;
#pragma unroll
      for (int i = first; i < first + ShownRuns::kElements; ++i) {
        if (!shown.has(i)) logits.at[i] = -infinity();
        maxima.at[i / 2 % 2] = fmaxf(maxima.at[i / 2 % 2], logits.at[i]);
      }
    }
    return raise_to(maxima, factor);
  }

  /// The second half: it turns `count` logits, from the `first`, into weights.
  template <int kColumns>
  void weigh(AccFragment<kColumns>& logits, const Raised& raised, int first = 0,
             int count = kColumns / 2) {
#pragma unroll
    for (int i = first; i < first + count; ++i)
      row_sum_[i / 2 % 2] += logits.at[i] = raised.weight_of[i / 2 % 2](logits.at[i]);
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
  /// `maxima` are this lane's, and cover the steps before. It also rescales the rows' sums.
  Raised raise_to(RowPair maxima, float factor) {
#pragma unroll
    for (int bit = 1; bit <= 2; bit *= 2) {
      const RowPair other = shuffle_xor(maxima, bit);
      maxima = {fmaxf(maxima.at[0], other.at[0]), fmaxf(maxima.at[1], other.at[1])};
    }
    Raised raised;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float base = maxima.at[half] == -infinity() ? 0 : maxima.at[half];
      raised.decay.at[half] = exp2_approx((row_max_[half] - base) * factor);
      row_max_[half] = maxima.at[half];
      row_sum_[half] = __fmul_rn(row_sum_[half], raised.decay.at[half]);
      const float multiplier = kIs16Bit<Data> ? safe_factor(base, factor) : factor;
      raised.weight_of[half] = {multiplier, kIs16Bit<Data> ? __fmul_rn(-base, multiplier) : -base};
    }
    return raised;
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
