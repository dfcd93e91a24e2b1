#pragma once

#include "kit/ptx/pairs.hpp"
#include "kit/tile/fragment.hpp"

// A warp's 16 by 16 complex f16, and their products on the tensor cores.
namespace structjit::kernels {

/// exp(-2 pi i turns), good to far more bits than f16 has for the few turns that occur.
inline Complex<float> rough_root(float turns) {
  const float angle = turns * -6.28318530717958647692F;
  return {__cosf(angle), __sinf(angle)};
}

/// Both parts are A fragments. So a word holds two adjacent columns, and the same words are the B
/// fragments of the transpose.
struct ComplexTile {
  using Pair = Complex<HalfPair>;

  OperandFragment re;
  OperandFragment im;

  /// `entry(row, column)` is a Complex<float>.
  template <class Entry>
  static ComplexTile of(const Entry& entry) {
    ComplexTile tile;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = AccFragment<16>::row_of(2 * i);
      const int column = AccFragment<16>::column_of(2 * i);
      tile.set(i, round(entry(row, column), entry(row, column + 1)));
    }
    return tile;
  }

  static Pair round(Complex<float> low, Complex<float> high) {
    return {{pack_pair<Half>(low.re, high.re)}, {pack_pair<Half>(low.im, high.im)}};
  }

  Pair get(int i) const { return {{re.words[i]}, {im.words[i]}}; }
  void set(int i, Pair pair) {
    re.words[i] = pair.re.word;
    im.words[i] = pair.im.word;
  }
};

inline OperandFragment negated(OperandFragment fragment) {
#pragma unroll
  for (u32& word : fragment.words) word ^= 0x80008000;
  return fragment;
}

/// acc += a times the transpose of b.
inline void add_product(AccFragment<16>& acc, const OperandFragment& a, const OperandFragment& b) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const u32 words[] = {b.words[half], b.words[half + 2]};
    mma_m16n8k16<Half>(acc.at + 4 * half, a, words);
  }
}

/// A product's sums.
struct ComplexSums {
  AccFragment<16> re{};
  AccFragment<16> im{};

  ComplexTile rounded() const { return {to_a_fragment<Half>(re, 0), to_a_fragment<Half>(im, 0)}; }
};

/// Which operand of a product is the matrix of a transform, and whether its conjugate is meant.
enum class Factor { left, right, conjugate_left };

/// a times the transpose of b. It runs along the columns of both, so a transform from the left also
/// transposes the data, and none has to move between lanes.
template <Factor kFactor>
ComplexSums product(const ComplexTile& a, const ComplexTile& b) {
  ComplexSums sums;
  add_product(sums.re, a.re, b.re);
  add_product(sums.im, a.re, b.im);
  add_product(sums.re, kFactor == Factor::left ? negated(a.im) : a.im,
              kFactor == Factor::right ? negated(b.im) : b.im);
  add_product(sums.im, kFactor == Factor::conjugate_left ? negated(a.im) : a.im, b.re);
  return sums;
}

/// A lane's rough sum of the squares of 16-bit pairs, which must be small enough for their type.
template <class T>
class SquareSum {
 public:
  void add(u32 pair) {
    if constexpr (kSame<T, Half>) {
      sums_ = multiply_add(HalfPair{pair}, HalfPair{pair}, HalfPair{sums_}).word;
    } else {
      sums_ = multiply_add_bfloats(pair, pair, sums_);
    }
  }
  float total() const { return widen_half_of<T>(sums_, 0) + widen_half_of<T>(sums_, 1); }

 private:
  u32 sums_ = 0;
};

template <bool kConjugate = false>
ComplexTile pointwise(ComplexTile tile, const ComplexTile& factors) {
#pragma unroll
  for (int i = 0; i < 4; ++i)
    tile.set(i, tile.get(i) * (kConjugate ? conjugate(factors.get(i)) : factors.get(i)));
  return tile;
}

}  // namespace structjit::kernels
