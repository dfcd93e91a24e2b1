#pragma once

#include "common/numbers.hpp"

// A butterfly's stage pairs the positions that differ in one bit, and multiplies each pair by a
// 2 x 2 matrix of its own. Both back ends hold a few positions of several rows in registers, and
// take all the stages that stay among those positions at once. That is a round.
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
template <class Value, int kRadixBits>
struct Radix {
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
#pragma unroll
    for (int stage = 0; stage < kRadixBits; ++stage) {
      if (stage < round.stages) take_stage(round, stage, values, matrix_of);
    }
  }

  /// Takes `gradients` back through the round that `inputs` entered. The stages' inputs are
  /// computed again, never found by inverting, so singular twiddles are fine.
  ///
  /// A matrix's gradient is g * conj(a), for the pairs g and a in `add(stage, pair, g, conj(a))`.
  template <class MatrixOf, class Add>
  __attribute__((always_inline)) static void backward(Round round, const Value (&inputs)[kHeld],
                                                      Value (&gradients)[kHeld],
                                                      const MatrixOf& matrix_of, const Add& add) {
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
        const Value g[2] = {gradients[lower], gradients[upper]};
        const Value a[2] = {conjugate(entering[stage][lower]), conjugate(entering[stage][upper])};
        add(stage, pair, g, a);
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
};

}  // namespace structjit::kernels
