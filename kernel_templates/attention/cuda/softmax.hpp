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
