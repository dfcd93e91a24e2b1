#pragma once

#include "kit/gemm/warp_mma.hpp"

// Moves accumulator fragments to and from shared memory. The tile is given as an A operand, so an
// MN-major one is transposed on the way.
namespace structjit::kernels {

template <class T>
float2 unpack_pair(u32 word) {
  if constexpr (kSame<T, BFloat>)
    return {__uint_as_float(word << 16), __uint_as_float(word & ~0xffffU)};
  return {widen(T{static_cast<u16>(word)}), widen(T{static_cast<u16>(word >> 16)})};
}

template <class T, int kColumns>
AccFragment<kColumns> rounded_to(AccFragment<kColumns> acc) {
  if constexpr (kIs16Bit<T>) {
#pragma unroll
    for (int i = 0; i < acc.kCount; i += 2) {
      const float2 pair = unpack_pair<T>(pack_pair<T>(acc.at[i], acc.at[i + 1]));
      acc.at[i] = pair.x;
      acc.at[i + 1] = pair.y;
    }
  }
  return acc;
}

/// What rounded_to takes away.
template <class T, int kColumns>
AccFragment<kColumns> rounding_errors(AccFragment<kColumns> acc) {
  const AccFragment<kColumns> high = rounded_to<T>(acc);
#pragma unroll
  for (int i = 0; i < acc.kCount; ++i) acc.at[i] -= high.at[i];
  return acc;
}

template <int kColumns, class Side>
AccFragment<kColumns> load_fragment(const Side& side, int row, int column = 0) {
  using T = typename Side::Element;
  AccFragment<kColumns> acc;
  if constexpr (kIs16Bit<T>) {
#pragma unroll
    for (int first = 0; first < kColumns; first += 16) {
      const OperandFragment fragment = WarpMma::load<false>(side, row, column + first);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float2 pair = unpack_pair<T>(fragment.words[i]);
        acc.at[first / 2 + 2 * i] = pair.x;
        acc.at[first / 2 + 2 * i + 1] = pair.y;
      }
    }
  } else {
#pragma unroll
    for (int i = 0; i < acc.kCount; ++i)
      acc.at[i] = *shared_pointer<T>(side.at(row + acc.row_of(i), column + acc.column_of(i)));
  }
  return acc;
}

template <int kColumns, class Side>
void store_fragment(const Side& side, int row, const AccFragment<kColumns>& acc, int column = 0) {
  using T = typename Side::Element;
  if constexpr (kIs16Bit<T> && __CUDA_ARCH__ >= 900) {
#pragma unroll
    for (int first = 0; first < kColumns; first += 16) {
      stmatrix_x4<!Side::kKMajor>(WarpMma::line_address<false>(side, row, column + first),
                                  to_a_fragment<T>(acc, first));
    }
  } else {
#pragma unroll
    for (int i = 0; i < acc.kCount; ++i) {
      *shared_pointer<T>(side.at(row + acc.row_of(i), column + acc.column_of(i))) =
          narrow<T>(acc.at[i]);
    }
  }
}

/// A lane's own columns of an array in shared memory: one value for each column of a fragment.
template <int kColumns>
class ColumnValues {
 public:
  explicit ColumnValues(const float* all) {
#pragma unroll
    for (int i = 0; i < kColumns / 8; ++i)
      pairs_[i] = reinterpret_cast<const float2*>(all)[4 * i + lane_index() % 4];
  }

  /// That of the fragment's element `i`.
  float operator[](int i) const { return i % 2 == 0 ? pairs_[i / 4].x : pairs_[i / 4].y; }

 private:
  float2 pairs_[kColumns / 8];
};

/// The same for a lane's two rows.
struct RowValues {
  float at[2] = {};

  RowValues() = default;
  explicit RowValues(const float* of_warp)
      : at{of_warp[lane_index() / 4], of_warp[lane_index() / 4 + 8]} {}

  float operator[](int i) const { return at[i / 2 % 2]; }
  float& operator[](int i) { return at[i / 2 % 2]; }

  /// Adds up the four lanes that share each row.
  RowValues summed() const {
    RowValues sums = *this;
#pragma unroll
    for (float& sum : sums.at) {
      sum += shuffle_xor(sum, 1);
      sum += shuffle_xor(sum, 2);
    }
    return sums;
  }

  void store(float* of_warp) const {
    if (lane_index() % 4 != 0) return;
    of_warp[lane_index() / 4] = at[0];
    of_warp[lane_index() / 4 + 8] = at[1];
  }
};

/// `factors` are ColumnValues or RowValues.
template <int kColumns, class Factors>
AccFragment<kColumns> scaled(AccFragment<kColumns> acc, const Factors& factors) {
#pragma unroll
  for (int i = 0; i < acc.kCount; ++i) acc.at[i] *= factors[i];
  return acc;
}

}  // namespace structjit::kernels
