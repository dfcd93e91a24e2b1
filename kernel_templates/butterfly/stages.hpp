#pragma once

#include "kit/numbers.hpp"

// A butterfly's stage pairs the positions that differ in one bit, and multiplies each pair by a
// 2 x 2 matrix of its own. Both back ends hold a few positions of several rows in registers, and
// take all the stages that stay among those positions at once. That is a round.
//
// In base 4, a round of two stages is instead one 4 x 4 matrix. Its rows take the places of the
// round's four 2 x 2 matrices.
namespace structjit::kernels {

struct Round {
  int low;         ///< The lowest of the bits in which the held positions differ.
  int first_step;  ///< Counted in the order that the stages are applied.
  int stages;
  int first_bit;
  int direction;

  constexpr int bit(int stage) const { return first_bit + stage * direction; }
  /// Which held positions the stage's `pair`th matrix multiplies.
  constexpr int lower(int stage, int pair) const {
    return insert_zero_bits(pair, bit(stage) - low, 1);
  }
  constexpr int upper(int stage, int pair) const {
    return lower(stage, pair) | 1 << (bit(stage) - low);
  }

  /// Where a matrix is among a block's twiddles. Its lower position is `first + held`, of which
  /// `first` is the first held position. A position's bits lie `gap` places above the round's.
  template <bool kBase4>
  constexpr i64 matrix_offset(i64 step_stride, int first, int gap, int held, int stage,
                              int pair) const {
    if (kBase4 && stages == 2) {
      const int group = remove_bit(remove_bit(first, low + gap), low + gap);
      return first_step * step_stride + 16 * group + 4 * (2 * stage + pair);
    }
    return (first_step + stage) * step_stride + 4 * remove_bit(first, bit(stage) + gap) +
           4 * remove_bit(held, bit(stage) + gap);
  }
};

/// Cuts the stages on the bits from `lowest_bit` up into rounds. Positions have `index_bits` bits.
struct Schedule {
  int index_bits;
  int radix_bits;
  int lowest_bit;
  int stages;
  bool decreasing;

  constexpr int rounds() const { return stages == 0 ? 1 : (stages + radix_bits - 1) / radix_bits; }

  constexpr Round operator[](int round) const {
    const int done = round * radix_bits;
    const int bit = lowest_bit + (decreasing ? stages - 1 - done : done);
    return {clamp(decreasing ? bit + 1 - radix_bits : bit, 0, index_bits - radix_bits), done,
            smallest(radix_bits, stages - done), bit, decreasing ? -1 : 1};
  }

  constexpr Schedule reversed() const {
    return {index_bits, radix_bits, lowest_bit, stages, !decreasing};
  }
};

/// Row-major.
template <class Element>
struct Matrix {
  Element at[4];

  Matrix adjoint() const {
    return {conjugate(at[0]), conjugate(at[2]), conjugate(at[1]), conjugate(at[3])};
  }

  template <class Value>
  void multiply(Value& lower, Value& upper) const {
    const auto row = [&](int first) {
      return multiply_add(broadcast<Value>(at[first]), lower,
                          broadcast<Value>(at[first + 1]) * upper);
    };
    const Value new_lower = row(0);
    upper = row(2);
    lower = new_lower;
  }
};

/// The arithmetic of one round. `matrix_of(stage, pair)` gives its twiddles.
template <class Value, int kRadixBits, bool kBase4 = false>
struct Radix {
  static_assert(!kBase4 || kRadixBits == 2);
  static constexpr int kHeld = 1 << kRadixBits;
  static constexpr int kPairs = kHeld / 2;

  template <class MatrixOf>
  __attribute__((always_inline)) static void take_stage(Round round, int stage,
                                                        Value (&values)[kHeld],
                                                        const MatrixOf& matrix_of) {
#pragma unroll
    for (int pair = 0; pair < kPairs; ++pair) {
      matrix_of(stage, pair)
          .multiply(values[round.lower(stage, pair)], values[round.upper(stage, pair)]);
    }
  }

  template <class MatrixOf>
  __attribute__((always_inline)) static void forward(Round round, Value (&values)[kHeld],
                                                     const MatrixOf& matrix_of) {
    if (kBase4 && round.stages == 2) {
      return multiply_dense(
          values, [&](int row, int column) { return matrix_of(row / 2, row % 2).at[column]; });
    }
#pragma unroll
    for (int stage = 0; stage < kRadixBits; ++stage) {
      if (stage < round.stages) take_stage(round, stage, values, matrix_of);
    }
  }

  /// Takes `gradients` back through the round that `inputs` entered. The stages' inputs are
  /// computed again, never found by inverting, so singular twiddles are fine.
  ///
  /// `add(stage, pair, g, a)` gets the gradient of each of a matrix's entries as `g[i] * a[i]`.
  template <class MatrixOf, class Add>
  __attribute__((always_inline)) static void backward(Round round, const Value (&inputs)[kHeld],
                                                      Value (&gradients)[kHeld],
                                                      const MatrixOf& matrix_of, const Add& add) {
    if constexpr (kBase4) {
      if (round.stages == 2) return backward_dense(inputs, gradients, matrix_of, add);
    }
    Value entering[largest(kRadixBits, 1)][kHeld];
#pragma unroll
    for (int stage = 0; stage < kRadixBits; ++stage) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i)
        entering[stage][i] = stage == 0 ? inputs[i] : entering[stage - 1][i];
      if (stage > 0 && stage < round.stages)
        take_stage(round, stage - 1, entering[stage], matrix_of);
    }
#pragma unroll
    for (int stage = kRadixBits - 1; stage >= 0; --stage) {
      if (stage >= round.stages) continue;
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) {
        const int lower = round.lower(stage, pair);
        const int upper = round.upper(stage, pair);
        const Value a[2] = {conjugate(entering[stage][lower]), conjugate(entering[stage][upper])};
        add(stage, pair, {gradients[lower], gradients[lower], gradients[upper], gradients[upper]},
            {a[0], a[1], a[0], a[1]});
        matrix_of(stage, pair).adjoint().multiply(gradients[lower], gradients[upper]);
      }
    }
  }

  /// Hadamard's stages, on the held positions' bits from `first` to before `end`.
  __attribute__((always_inline)) static void add_and_subtract(Value (&values)[kHeld], int first,
                                                              int end) {
#pragma unroll
    for (int bit = 0; bit < kRadixBits; ++bit) {
      if (bit < first || bit >= end) continue;
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) {
        const int lower = insert_zero_bits(pair, bit, 1);
        const Value difference = values[lower] - values[lower | 1 << bit];
        values[lower] = values[lower] + values[lower | 1 << bit];
        values[lower | 1 << bit] = difference;
      }
    }
  }

 private:
  template <class Entry>
  __attribute__((always_inline)) static void multiply_dense(Value (&values)[kHeld],
                                                            const Entry& entry) {
    Value sums[kHeld];
#pragma unroll
    for (int row = 0; row < kHeld; ++row) {
      sums[row] = broadcast<Value>(entry(row, 0)) * values[0];
#pragma unroll
      for (int column = 1; column < kHeld; ++column) {
        sums[row] = multiply_add(broadcast<Value>(entry(row, column)), values[column], sums[row]);
      }
    }
#pragma unroll
    for (int row = 0; row < kHeld; ++row) values[row] = sums[row];
  }

  template <class MatrixOf, class Add>
  __attribute__((always_inline)) static void backward_dense(const Value (&inputs)[kHeld],
                                                            Value (&gradients)[kHeld],
                                                            const MatrixOf& matrix_of,
                                                            const Add& add) {
#pragma unroll
    for (int row = 0; row < kHeld; ++row) {
      const Value g = gradients[row];
      add(row / 2, row % 2, {g, g, g, g},
          {conjugate(inputs[0]), conjugate(inputs[1]), conjugate(inputs[2]), conjugate(inputs[3])});
    }
    multiply_dense(gradients, [&](int row, int column) {
      return conjugate(matrix_of(column / 2, column % 2).at[row]);
    });
  }
};

}  // namespace structjit::kernels
