#pragma once

#include "kit/simd/bfloat_pairs.hpp"

namespace structjit::kernels {

/// The sums of kRows by kVectors vectors of a dense product, which stay in registers.
template <int kRows, int kVectors, int kLanes, bool kPairs = false>
class RegisterTile {
  using Value = Vector<float, kLanes>;

 public:
  /// Adds a b. Element (i, k) of a is a[i * kRowStep + k * kDepthStep], and row k of b starts at
  /// b[k * kPitch]. With `kPairs` each of those is two terms.
  template <int kRowStep, int kDepthStep, int kPitch>
  [[gnu::always_inline]] void add_product(const float* a, const float* b, int depth) {
#pragma unroll 2
    for (int k = 0; k < depth; ++k, a += kDepthStep, b += kPitch) {
      Value line[kVectors];
#pragma unroll
      for (int j = 0; j < kVectors; ++j) line[j] = load_lanes<kLanes>(b + j * kLanes);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const Value factor = load_bytes<float>(a + i * kRowStep);
#pragma unroll
        for (int j = 0; j < kVectors; ++j)
          sums_[i][j] = add_terms<kPairs>(factor, line[j], sums_[i][j]);
      }
    }
  }

  /// Adding in two levels also keeps the rounding of a long sum small.
  [[gnu::always_inline]] void add_to(Value* totals, int vectors_in_row) const {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
#pragma unroll
      for (int j = 0; j < kVectors; ++j) totals[i * vectors_in_row + j] += sums_[i][j];
    }
  }

 private:
  Value sums_[kRows][kVectors]{};
};

}  // namespace structjit::kernels
