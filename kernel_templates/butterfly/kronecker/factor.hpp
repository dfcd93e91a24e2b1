#pragma once

#include "butterfly/kronecker/arguments.hpp"
#include "butterfly/kronecker/paley.hpp"
#include "kit/numbers.hpp"
#ifdef __CUDACC__
#include "kit/cuda/entry.hpp"
#else
#include "kit/cpu/entry.hpp"
#endif

// The factor of a Kronecker product, for both back ends: compiled in, or written to a table.
namespace structjit::kernels {

/// Bit j of a row is set if its entry j is -1.
template <int kOrder, bool kTransposed>
constexpr u64 negative_entries(int row) {
  const HadamardMatrix matrix(kOrder);
  u64 bits = 0;
  for (int j = 0; j < kOrder; ++j)
    bits |= u64{kTransposed ? matrix.is_negative(j, row) : matrix.is_negative(row, j)} << j;
  return bits;
}

/// The product with a HadamardMatrix, by the method of the Four Russians: four inputs have only
/// eight sums up to sign, which all the rows share. That takes a third of the additions.
template <int kOrder, bool kTransposed>
class SignProduct {
  static_assert(kOrder <= 64 && (kOrder == 2 || kOrder % 4 == 0));

 public:
  /// `input(j)` is asked for once.
  template <class Value, class Input>
  __attribute__((always_inline)) static void multiply(const Input& input, Value (&sums)[kOrder]) {
    if constexpr (kOrder == 2) {
      const Value first = input(0);
      const Value second = input(1);
      sums[0] = first + second;
      sums[1] = first - second;
    } else {
#pragma unroll
      for (int first = 0; first < kOrder; first += 4) {
        const Value four[] = {input(first), input(first + 1), input(first + 2), input(first + 3)};
        const Value low[] = {four[0] + four[1], four[0] - four[1]};
        const Value high[] = {four[2] + four[3], four[2] - four[3]};
        Value terms[8];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          terms[i] = low[i % 2] + high[i / 2];
          terms[4 + i] = low[i % 2] - high[i / 2];
        }
        add_from<0>(first, terms, sums);
      }
    }
  }

 private:
  template <int kRow, class Value>
  __attribute__((always_inline)) static void add_from(int first, const Value (&terms)[8],
                                                      Value (&sums)[kOrder]) {
    if constexpr (kRow < kOrder) {
      constexpr u64 kNegative = negative_entries<kOrder, kTransposed>(kRow);
      const auto differ = [&](int a, int b) {
        return static_cast<int>((kNegative >> (first + a) ^ kNegative >> (first + b)) & 1);
      };
      Value term = terms[differ(0, 1) + 2 * differ(2, 3) + 4 * differ(0, 2)];
      if ((kNegative >> first & 1) != 0) term = -term;
      sums[kRow] = first == 0 ? term : sums[kRow] + term;
      add_from<kRow + 1>(first, terms, sums);
    }
  }
};

/// Writes `table`. A block makes one column.
template <class Config>
class FactorTable {
  using Data = typename Config::Data;
  using Real = RealOf<Data>;
  static constexpr int kOrder = Config::kOrder;
  static constexpr int kPitch = table_pitch(kOrder);

 public:
  using Arguments = KroneckerArguments;

#ifdef __CUDACC__
  static constexpr int kThreads = kTableThreads;

  static void run(const Arguments& arguments) {
    if (threadIdx.x < kPitch) write(arguments, threadIdx.x, blockIdx.x, gain_of(arguments.factor));
  }
#else
  static void run(const Arguments& arguments, i64 block) {
    const double gain = gain_of(arguments.factor);
#pragma clang loop vectorize(disable) unroll(disable)
    for (int row = 0; row < kPitch; ++row) write(arguments, row, block, gain);
  }
#endif

 private:
  static double given(const GivenFactor& factor, int row, int column) {
    return read_element<Data>(factor.data, row * factor.row_stride + column * factor.column_stride,
                              factor.wide);
  }

  static double gain_of(const GivenFactor& factor) {
    if (!factor.normalizes) return 1;
    double squares = 0;
#pragma unroll 4
    for (int j = 0; j < kOrder; ++j) squares += given(factor, 0, j) * given(factor, 0, j);
#ifdef __CUDACC__
    return 1 / sqrt(squares);
#else
    return 1 / __builtin_elementwise_sqrt(squares);
#endif
  }

  static void write(const Arguments& arguments, int row, int column, double gain) {
    const GivenFactor& factor = arguments.factor;
    const int i = factor.transposed ? column : row;
    const int j = factor.transposed ? row : column;
    double entry = 0;
    if (row < kOrder) {
      if constexpr (Config::kIsGiven) {
        entry = given(factor, i, j) * gain;
      } else {
        constexpr HadamardMatrix kMatrix(kOrder);
        entry = kMatrix.is_negative(i, j) ? -1 : 1;
      }
    }
    static_cast<Real*>(arguments.table)[column * kPitch + row] = static_cast<Real>(entry);
  }
};

}  // namespace structjit::kernels
