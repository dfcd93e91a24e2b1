#pragma once

#include "butterfly/cpu/row_group.hpp"
#include "butterfly/stages.hpp"

namespace structjit::kernels {

/// What one block of the grid does: some groups of rows of one stack, with a row in each vector
/// lane.
template <class Config>
struct Worker {
  using Twiddle = typename Config::Twiddle;
  using Element = Wide<Twiddle>;
  using Value = Lanes<Twiddle, Config::kRows>;
  using Array = Positions<Value>;
  using Arithmetic = Radix<Value, Config::kRadixBits, Config::kBase4>;

  static constexpr int kSize = 1 << Config::kSizeBits;
  static constexpr int kHeld = Arithmetic::kHeld;
  using Group = RowGroup<Config::kRows, kSize>;

  static constexpr Schedule schedule(bool reversed) {
    return {Config::kSizeBits, Config::kRadixBits, 0, Config::kSizeBits,
            Config::kDecreasing != reversed};
  }
  static constexpr int kRounds = schedule(false).rounds();

  ButterflyArguments arguments;
  i64 stack;
  i64 part;
  Value* work;

  Worker(const ButterflyArguments& given, i64 block)
      : arguments(given),
        stack(block % given.stacks),
        part(block / given.stacks),
        work(static_cast<Value*>(given.work) + block * given.work_size) {}

  Array array(i64 number) const {
    return {work + number * slot_of_position(largest(kSize, Config::kRows))};
  }

  /// Calls `visit(group, next group)`. Unless that is inlined, each store of a vector makes the
  /// compiler load the arguments again.
  template <class Visit>
  [[gnu::always_inline]] void for_each_group(const Visit& visit) const {
    const i64 groups = (arguments.rows + Config::kRows - 1) / Config::kRows;
    const auto group = [&](i64 number) {
      return Group(number * Config::kRows, arguments.rows, stack);
    };
    for (i64 i = groups * part / arguments.parts; i < groups * (part + 1) / arguments.parts; ++i) {
      visit(group(i), group(i + 1));
    }
  }

  /// Calls `visit(schedule)` with a constant. Odd blocks run the other way.
  template <class Visit>
  [[gnu::always_inline]] static void with_schedule(i64 block, const Visit& visit) {
    if (Config::kSeveralBlocks && block % 2 == 1) {
      visit(schedule(true));
    } else {
      visit(schedule(false));
    }
  }

  /// Where a matrix is, for the positions that are held along with `first`.
  template <class T>
  [[gnu::always_inline]] T* matrix(const Twiddles& twiddles, i64 block, Round round, int first,
                                   int stage, int pair) const {
    return static_cast<T*>(twiddles.data) + stack * twiddles.stack_stride +
           block * twiddles.block_stride +
           round.matrix_offset<Config::kBase4>(twiddles.step_stride, first, 0,
                                               round.lower(stage, pair) << round.low, stage, pair);
  }

  [[gnu::always_inline]] auto matrices(i64 block, Round round, int first) const {
    return [=, this](int stage, int pair) __attribute__((always_inline)) {
      const Twiddle* at = matrix<Twiddle>(arguments.twiddles, block, round, first, stage, pair);
      return Matrix<Element>{widen(at[0]), widen(at[1]), widen(at[2]), widen(at[3])};
    };
  }

  /// Takes one round from the array `from` to the array `to`, which may be the same.
  /// `meanwhile(set)` is called for each set of held positions.
  template <class Meanwhile>
  [[gnu::always_inline]] void take_round(i64 block, Round round, Array from, Array to,
                                         const Meanwhile& meanwhile) const {
#pragma nounroll
    for (int set = 0; set < kSize / kHeld; ++set) {
      const int first = insert_zero_bits(set, round.low, Config::kRadixBits);
      Value values[kHeld];
#pragma unroll
      for (int i = 0; i < kHeld; ++i) values[i] = from.along_with(first)[i << round.low];
      Arithmetic::forward(round, values, matrices(block, round, first));
#pragma unroll
      for (int i = 0; i < kHeld; ++i) to.along_with(first)[i << round.low] = values[i];
      meanwhile(set);
    }
  }
};

}  // namespace structjit::kernels
