#pragma once

#include "butterfly/cpu/hadamard.hpp"
#include "butterfly/kronecker/factor.hpp"

namespace structjit::kernels {

/// The product with Sylvester's matrix within each of a row's kOrder segments, and then with the
/// factor across them.
template <class Config>
class KroneckerHadamard : Hadamard<Config> {
  using Segment = Hadamard<Config>;
  using typename Segment::Real;
  using typename Segment::Value;
  static constexpr int kOrder = Config::kOrder;
  static constexpr int kPositions = Segment::kPositions;

 public:
  using Arguments = KroneckerArguments;

  // The arguments are copied so that the compiler knows that no store changes them.
  static void run(const Arguments arguments, i64 part) {
    Value* work = static_cast<Value*>(arguments.work) + part * kOrder * kPositions;
    const i64 share = (arguments.rows + arguments.parts - 1) / arguments.parts;
    for (i64 row = part * share; row < smallest((part + 1) * share, arguments.rows); ++row) {
#pragma nounroll
      for (int segment = 0; segment < kOrder; ++segment) {
        HadamardArguments own = arguments;
        own.input.data = Segment::address(arguments.input, 0, segment * kPositions);
        Segment::template take_rounds<false>(own, row, work + segment * kPositions);
      }
#pragma nounroll
      for (int position = 0; position < kPositions; ++position)
        multiply(arguments, row, position, work + position);
    }
  }

 private:
  [[gnu::always_inline]] static void multiply(const Arguments& arguments, i64 row, int position,
                                              const Value* inputs) {
    const auto store = [&](int i, Value sum) {
      Segment::store(arguments.output, row, i * kPositions + position,
                     sum * static_cast<Real>(arguments.scale));
    };
    if constexpr (Config::kHasTable) {
      constexpr int kChunk = smallest(table_chunk(kOrder), Config::kSums);
      constexpr int kPitch = table_pitch(kOrder);
      const auto* table = static_cast<const Real*>(arguments.table);
#pragma nounroll
      for (int first = 0; first < kOrder; first += kChunk) {
        // A last chunk overlaps the one before, rather than leave the table.
        const int start = smallest(first, kPitch - kChunk);
        Value sums[kChunk] = {};
#pragma nounroll
        for (int j = 0; j < kOrder; ++j) {
#pragma unroll
          for (int i = 0; i < kChunk; ++i)
            sums[i] =
                multiply_add(Value(table[j * kPitch + start + i]), inputs[j * kPositions], sums[i]);
        }
#pragma unroll
        for (int i = 0; i < kChunk; ++i) {
          if (start + i < kOrder) store(start + i, sums[i]);
        }
      }
    } else {
      Value sums[kOrder];
      SignProduct<kOrder, Config::kTransposed>::multiply(
          [&](int j) { return inputs[j * kPositions]; }, sums);
      for (int i = 0; i < kOrder; ++i) store(i, sums[i]);
    }
  }
};

}  // namespace structjit::kernels
