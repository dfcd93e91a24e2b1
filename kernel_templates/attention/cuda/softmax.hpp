#pragma once

#include "attention/cuda/scores.hpp"

namespace structjit::kernels {

/// One number for each of a lane's two rows of a AccFragment.
struct RowPair {
  float at[2];
};

template <int kColumns>
void scale_rows(AccFragment<kColumns>& strip, RowPair factors) {
#pragma unroll
  for (int i = 0; i < strip.kCount; ++i) strip.at[i] *= factors.at[i / 2 % 2];
}

struct SoftmaxResult {
  RowPair normalisers;  ///< 0 for a row that saw no key.
  RowPair lse;
};

/// The online softmax of one AccFragment's rows. `factor` and `scale` are those of StripScores.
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
      float peaks[] = {peak_[half], element(0)};
#pragma unroll
      for (int n = 1; n < kColumns / 4; ++n) peaks[n % 2] = fmaxf(peaks[n % 2], element(n));
      float peak = fmaxf(peaks[0], peaks[1]);
      peak = fmaxf(peak, shuffle_xor(peak, 1));
      peak = fmaxf(peak, shuffle_xor(peak, 2));

      const float base = peak == -infinity() ? 0 : peak;
      decay.at[half] = exp2_approx((peak_[half] - base) * factor);
      peak_[half] = peak;
      const float multiplier = safe_factor(base, factor);
      const float offset = __fmul_rn(-base, multiplier);
      float total = total_[half] * decay.at[half];
#pragma unroll
      for (int n = 0; n < kColumns / 4; ++n) {
        total += element(n) = exp2_approx(kIs16Bit<Data> ? fmaf(element(n), multiplier, offset)
                                                         : (element(n) - base) * factor);
      }
      total_[half] = total;
    }
    return decay;
  }

  /// If one key dominates a row, the log-sum-exp is exactly its rounded score.
  SoftmaxResult finish(float scale) const {
    SoftmaxResult result;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float total = total_[half];
      total += shuffle_xor(total, 1);
      total += shuffle_xor(total, 2);
      result.normalisers.at[half] = total == 0 ? 0 : __fdividef(1, total);
      const float peak = peak_[half];
      float log_total = __log2f(total);
      if (kIs16Bit<Data> && total != 0) {
        const float multiplier = safe_factor(peak, scale * kLog2OfE);
        log_total -= fmaf(peak, multiplier, __fmul_rn(-peak, multiplier));
      }
      result.lse.at[half] = fmaf(log_total, kLogOf2, __fmul_rn(peak, scale));
    }
    return result;
  }

 private:
  /// The peak's own exponent is what rounding took from `base * factor`, and past 2^24 that could
  /// overflow. Scores so large have no fraction left, so a power of two serves, which is exact.
  static float safe_factor(float base, float factor) {
    const float exact = __uint_as_float(__float_as_uint(factor) & 0x7f800000);
    return fabsf(base * factor) < 0x1p24F ? factor : exact;
  }

  float peak_[2] = {-infinity(), -infinity()};
  float total_[2] = {0, 0};  ///< Of this lane's columns alone.
};

}  // namespace structjit::kernels
