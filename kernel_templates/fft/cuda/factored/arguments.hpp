#pragma once

#include "fft/arguments.hpp"

// What the host passes to the kernels of lengths with small factors. The library includes this
// file too.
namespace structjit::kernels {

/// A round with a larger radix, which is then a prime, is done term by term.
inline constexpr int kLargestRadixInRegisters = 16;

/// Whether the kernel has a radix in registers. The two that it lacks would seldom save a round,
/// and take long to compile.
constexpr bool has_butterfly(int radix) {
  return radix <= kLargestRadixInRegisters && radix != 14 && radix != 15;
}

/// A radix's bit in a set of them. The large primes share one.
constexpr int radix_bit(int radix) { return radix > kLargestRadixInRegisters ? 1 : 1 << radix; }
inline constexpr int kAllRadices = (2 << kLargestRadixInRegisters) - 1;

/// Of the outputs of a large prime's round.
inline constexpr int kPairsInThread = 4;

/// Divides by a multiplication. A number times the divisor must stay below 2^31.
struct Divisor {
  u32 value = 1;
  u32 reciprocal = (1U << 31) + 1;

  static constexpr Divisor of(int divisor) {
    return {static_cast<u32>(divisor), (1U << 31) / static_cast<u32>(divisor) + 1};
  }
  [[nodiscard]] constexpr u32 quotient(u32 number) const {
    return static_cast<u32>(static_cast<u64>(2 * number) * reciprocal >> 32);
  }
  [[nodiscard]] constexpr u32 remainder(u32 number) const {
    return number - quotient(number) * value;
  }
};

/// Deals out `count` items, which are as many on each of a block's lines.
struct Dealing {
  struct Item {
    u32 line;
    u32 index;  ///< On its line.
  };

  u32 count;
  bool lines_first;  ///< Adjacent threads take adjacent lines.
  Divisor run;       ///< The number of lines if so, and otherwise that of the items on one.

  static constexpr Dealing of(int lines, int each, bool lines_first) {
    return {static_cast<u32>(lines * each), lines_first, Divisor::of(lines_first ? lines : each)};
  }
  [[nodiscard]] constexpr Item item(u32 number) const {
    const u32 slow = run.quotient(number);
    const u32 fast = number - slow * run.value;
    return {lines_first ? fast : slow, lines_first ? slow : fast};
  }
};

/// How threads go through a block's points when they read or write them. Each starts at its item of
/// `starts`, if it has one, and steps along the lines or along its own line.
struct Sweep {
  Dealing starts;
  u32 line_step;
  u32 index_step;

  /// There are no more lines than threads, unless those are short and not `interleaved`.
  static constexpr Sweep of(int threads, int lines, int length, bool interleaved) {
    if (!interleaved && length <= threads)
      return {Dealing::of(threads / length, length, false), static_cast<u32>(threads / length), 0};
    return {Dealing::of(lines, threads / lines, interleaved), 0, static_cast<u32>(threads / lines)};
  }
};

/// A round of Stockham's method, which joins `radix` transforms of `done` points into one.
struct Round {
  int radix;
  int butterflies;  ///< On one line.
  Dealing dealing;  ///< Of the butterflies.
  Divisor all;      ///< Their count.
  Divisor done;
  int table;            ///< Where its phases start in shared memory, in points.
  double turn_unit;     ///< -2 / (done * radix).
  bool reads_directly;  ///< From DirectLines rather than from shared memory.
  bool writes_directly;

  /// For a large prime: a number whose powers, up to sign, are all its remainders but 0.
  u32 generator;
  Divisor modulus;

  /// A large prime's roots, and then their exponents. Otherwise two powers of each twiddle.
  [[nodiscard]] constexpr int table_size() const {
    if (radix > kLargestRadixInRegisters) return 2 * (radix + kPairsInThread - 1);
    return done.value == 1 ? 0 : 2 * static_cast<int>(done.value);
  }
};

/// A block's lines in shared memory, and the rounds that transform them. The tables come first,
/// and then two arrays of `lines` by `pitch` points, which the rounds go to and fro between.
struct Rounds {
  static constexpr int kMost = 6;

  int length;
  int lines;
  int pitch;
  int tables_size;
  int count;
  Round at[kMost];
};

/// The radices of a length that is compiled in. Those that it does not need are 0.
struct FixedRadices {
  int at[Rounds::kMost];

  [[nodiscard]] constexpr int count() const {
    int used = 0;
    for (const int radix : at) used += radix > 0 ? 1 : 0;
    return used;
  }
};

/// How far apart a round of FixedLines puts its transforms of `done` * `radix` points. Adjacent
/// threads write runs of `done`, and with the gaps 16 of them meet 16 pairs of banks.
constexpr int run_pitch(int done, int radix) {
  if (done == 1) return radix | 1;
  const int run = done * radix;
  const int gap = (done - run) & 15;
  // Longer runs seldom conflict, and wider gaps would keep long lines out of shared memory.
  return done < 16 && 4 * gap <= run ? run + gap : run;
}

/// Lines of points in global memory that a round reads or writes itself. Strides count points.
struct DirectLines {
  void* data;  ///< Null if the points take a Sweep through shared memory instead.
  i64 outer_stride;
  i64 inner_stride;
  int line_stride;
  int stride;
};

/// A transform of `n` through a complex one of `points`. If that is too long for a block it is a
/// matrix, whose columns are transformed into `between`, and whose rows are then taken from there.
///
/// A block's lines come from one sheet: the signals with one outer number, or one signal's matrix.
/// Short sheets of interleaved signals are `joined` into one, in which they are runs of lines.
struct FactoredPassArguments {
  TransformArguments call;
  int points;
  double reciprocal;  ///< Of `n`.
  bool reads_between;
  bool writes_between;
  void* between;

  i64 lines_in_sheet;
  u32 blocks_in_sheet;
  bool joined;
  Divisor run;
  DirectLines from;
  DirectLines to;
  Sweep reading;
  Sweep writing;
  Rounds rounds;
};

}  // namespace structjit::kernels
