#pragma once

#include "linear_attention/cuda/chunk.hpp"

namespace structjit::kernels::linear_attention {

template <class Data, int kThreads>
void prefetch_decays(const Arguments& arguments, const Piece& chunk, int head) {
  const Operand& own = arguments.log_decay;
  if (kIs16Bit<Data> && own.wide) {
    prefetch_rows<kThreads>(chunk.rows_of<float>(own, head, arguments.key_width));
  } else {
    prefetch_rows<kThreads>(chunk.rows_of<Data>(own, head, arguments.key_width));
  }
}

/// Splits exp(G_i - G_j) into a factor for each of the two steps, for a decay in each channel.
///
/// At each level, blocks of 2^level steps are paired. Every i > j meet at one level, that of their
/// highest different bit, and there the exponent is the sum after j in its block plus the sum up to
/// i in its own. No factor can overflow, and nothing cancels, whatever the gates are.
template <class Data, int kChunk>
class Levels {
 public:
  using Fragment = AccFragment<kRunGroup>;
  static constexpr int kCount = log2_of(kChunk);
  /// Those below it pair the steps of one warp.
  static constexpr int kAcrossWarps = 4;

  /// `totals` is shared memory for [warps, kRunGroup].
  Levels(const Arguments& arguments, const Piece& chunk, int head, int first, float* totals)
      : totals_(totals) {
    const auto read = [&]<class T>(T) {
      return load_runs<kRunGroup>(
          chunk.rows_of<T>(arguments.log_decay, head, arguments.key_width, first));
    };
    up_to_ = kIs16Bit<Data> && arguments.log_decay.wide ? read(float{}) : read(Data{});
#pragma unroll
    for (float& own : up_to_.at) own = max_or_nan(own, kLeastLogDecay) * kLog2E;
    after_.clear();
  }

  /// Whether the step of the fragment's element `i` is in the later block of its pair.
  static bool is_later(int level, int i) {
    if (level == 3) return i / 2 % 2 != 0;
    return ((warp_row() + lane_index() / 4) >> level & 1) != 0;
  }

  /// Whether steps of the warps w and w ^ `distance` meet at this level.
  static bool meets(int level, int distance) {
    return level < kAcrossWarps ? distance == 0 : distance >> (level - kAcrossWarps) == 1;
  }

  /// The same for the two steps of an element of the warp's own 16 by 16.
  static bool meets_in_warp(int level, int i) {
    return (AccFragment<16>::row_of(i) ^ AccFragment<16>::column_of(i)) >> level == 1;
  }

  static void sync(int level) {
    if (level < kAcrossWarps) {
      __syncwarp();
    } else {
      __syncthreads();
    }
  }

  Fragment factors(int level) const {
    Fragment own;
#pragma unroll
    for (int i = 0; i < own.kCount; ++i)
      own.at[i] = exp2_approx(is_later(level, i) ? up_to_.at[i] : after_.at[i]);
    return own;
  }

  /// Joins the pairs of a level. It must come between two of its syncs.
  void join(int level) {
    Fragment others;
    if (level < 3) {
#pragma unroll
      for (int i = 0; i < others.kCount; ++i) others.at[i] = shuffle_xor(total(i), 4 << level);
    } else if (level == 3) {
#pragma unroll
      for (int i = 0; i < others.kCount; ++i) others.at[i] = total(i ^ 2);
    } else {
      others = totals_of_partners(level);
    }
#pragma unroll
    for (int i = 0; i < others.kCount; ++i) {
      const float later = is_later(level, i) ? 1 : 0;
      up_to_.at[i] = fmaf(later, others.at[i], up_to_.at[i]);
      after_.at[i] = fmaf(1 - later, others.at[i], after_.at[i]);
    }
    if (kCount > kAcrossWarps && level == 3 && lane_index() < 4) {
#pragma unroll
      for (int i = 0; i < 8; ++i) totals_[2 * warp_row() + 8 * lane_index() + i] = total_of(i);
    }
  }

  // After the last level: exp(G), exp(G_last - G), and G_last for each channel of a lane's run.
  float entry(int i) const { return exp2_approx(up_to_.at[i]); }
  float exit(int i) const { return exp2_approx(after_.at[i]); }
  float total_of(int channel) const { return total(run_element(0, 0, channel)); }

 private:
  float total(int i) const { return up_to_.at[i] + after_.at[i]; }

  Fragment totals_of_partners(int level) const {
    Fragment sums;
    sums.clear();
#pragma unroll
    for (int distance = 1; distance < kChunk / kMmaM; ++distance) {
      if (!meets(level, distance)) continue;
      const float* own = totals_ + 2 * (warp_row() ^ kMmaM * distance) + lane_index() % 4 * 8;
#pragma unroll
      for (int i = 0; i < 16; ++i) sums.at[run_element(0, i / 8, i % 8)] += own[i % 8];
    }
    return sums;
  }

  // The log decays of a step's block, to base 2: up to and with the step, and after it.
  Fragment up_to_;
  Fragment after_;
  float* totals_;
};

}  // namespace structjit::kernels::linear_attention
