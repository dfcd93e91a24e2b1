#pragma once

#include "fft/cuda/factored/arguments.hpp"
#include "fft/cuda/register_transform.hpp"

namespace structjit::kernels {

/// Where a block's lines start, from the first of them. A run of lines ends with a `jump`.
struct LineOffsets {
  int stride;
  int jump = 0;
  u32 first_in_run = 0;
  Divisor run{};

  u32 operator()(u32 line) const {
    return line * stride + run.quotient(first_in_run + line) * jump;
  }
};

/// Where a block's first round may read and its last may write.
template <class Real>
struct RoundEndpoints {
  /// The block's share of DirectLines.
  struct Direct {
    PointSlot<Real>* first;
    LineOffsets lines;
    int stride;

    PointSlot<Real>* at(u32 line, u32 position) const {
      PointSlot<Real>* point = first + static_cast<int>(lines(line) + position * stride);
      __builtin_assume(__isGlobal(point));
      return point;
    }
  };

  Direct from;
  Direct to;
  Real scale;  ///< For `to`.
};

/// The DFT of each of a block's lines in shared memory, by Stockham's method. Their length and the
/// radix of each round are known only at run time, and the radices are in `Config::kRadixSet`.
///
/// `Kind` says if the transform is `kInverse`, and if a round `kMayRead` or `kMayWrite` global
/// memory. An inverse keeps its points in shared memory with their parts swapped.
template <class Config, class Kind>
class FactoredLines {
 public:
  using Real = typename Config::Real;
  using Point = Complex<Real>;
  using Slot = PointSlot<Real>;
  using Endpoints = RoundEndpoints<Real>;
  static constexpr int kThreads = Config::kThreads;

  /// Makes the tables. Lines from `live_lines` on lie past the end of the signals.
  FactoredLines(const Rounds& rounds, u32 live_lines)
      : rounds_(rounds),
        live_lines_(live_lines),
        current_(memory() + rounds.tables_size),
        spare_(current_ + rounds.lines * rounds.pitch) {
#pragma unroll 1
    for (int i = 0; i < rounds.count; ++i) make_table(rounds.at[i]);
  }

  /// Of the first line. The others follow at `Rounds::pitch`.
  Slot* points() const { return current_; }

  static Point directed(Point value) { return Kind::kInverse ? Point(value.im, value.re) : value; }

  /// Unless its rounds take the `endpoints` directly, any thread may write any point before this,
  /// and read any point after it.
  void transform(const Endpoints& endpoints) {
    if (!rounds_.at[0].reads_directly) __syncthreads();
#pragma unroll 1
    for (int i = 0; i < rounds_.count; ++i) {
      const Round& round = rounds_.at[i];
      if (is_large_prime(round)) {
        if constexpr (kHasLargePrimes) run_prime(round);
      } else {
        run_among<2, kLargestRadixInRegisters>(round, endpoints);
      }
      if (round.writes_directly) return;
      Slot* const written = spare_;
      spare_ = current_;
      current_ = written;
      __syncthreads();
    }
  }

 private:
  static constexpr bool kHasLargePrimes =
      (Config::kRadixSet & radix_bit(kLargestRadixInRegisters + 1)) != 0;

  static bool is_large_prime(const Round& round) {
    return kHasLargePrimes && round.radix > kLargestRadixInRegisters;
  }

  /// Its inputs lie `Round::butterflies` apart, and its outputs `Round::done`.
  struct Butterfly {
    Slot* from;
    Slot* to;
    u32 twiddle;
    Dealing::Item item;
  };

  static Slot* memory() {
    extern __shared__ __align__(16) char line_memory[];
    return reinterpret_cast<Slot*>(line_memory);
  }

  static u32* exponents_of(const Round& round) {
    return reinterpret_cast<u32*>(memory() + round.table + round.table_size() / 2);
  }

  static u32 power_of_generator(const Round& round, u32 exponent) {
    u32 power = 1;
    for (u32 square = round.generator; exponent > 0; exponent /= 2) {
      if (exponent % 2 != 0) power = round.modulus.remainder(power * square);
      square = round.modulus.remainder(square * square);
    }
    return power;
  }

  static void make_table(const Round& round) {
    const bool of_roots = is_large_prime(round);
    const u32 phases = of_roots ? round.table_size() / 2 : round.table_size();
#pragma unroll 1
    for (u32 i = threadIdx.x; i < phases; i += kThreads) {
      u32 power = i / 2 * (i % 2 == 0 ? 1 : 4);
      if (of_roots)
        power = (exponents_of(round)[i] = power_of_generator(round, i)) * round.done.value;
      memory()[round.table + i] =
          phase(static_cast<Real>(power) * static_cast<Real>(round.turn_unit));
    }
  }

  Butterfly butterfly(const Round& round, u32 number) const {
    const auto [line, index] = round.dealing.item(number);
    const u32 start = line * rounds_.pitch;
    const u32 twiddle = round.done.remainder(index);
    return {current_ + (start + index),
            spare_ + (start + (index - twiddle) * round.radix + twiddle),
            twiddle,
            {line, index}};
  }

  template <int kLeast, int kMost>
  void run_among(const Round& round, const Endpoints& endpoints) const {
    if constexpr (kLeast == kMost) {
      if constexpr (has_butterfly(kLeast) && (Config::kRadixSet & radix_bit(kLeast)) != 0)
        run_in_registers<kLeast>(round, endpoints);
    } else if (round.radix <= (kLeast + kMost) / 2) {
      run_among<kLeast, (kLeast + kMost) / 2>(round, endpoints);
    } else {
      run_among<(kLeast + kMost) / 2 + 1, kMost>(round, endpoints);
    }
  }

  template <int kRadix>
  void run_in_registers(const Round& round, const Endpoints& endpoints) const {
#pragma unroll 1
    for (u32 number = threadIdx.x; number < round.all.value; number += kThreads) {
      const Butterfly own = butterfly(round, number);
      if (own.item.line >= live_lines_) continue;
      // In the first round and in the last, a butterfly's points lie alike.
      const auto at = [&](const typename Endpoints::Direct& lines, int r) -> Slot& {
        return lines.at(own.item.line, own.item.index)[i64{r} * (round.butterflies * lines.stride)];
      };
      Point values[kRadix];
      if (Kind::kMayRead && round.reads_directly) {
#pragma unroll
        for (int r = 0; r < kRadix; ++r) values[r] = directed(at(endpoints.from, r));
      } else {
#pragma unroll
        for (int r = 0; r < kRadix; ++r) values[r] = own.from[r * round.butterflies];
        if (round.done.value > 1) {
          const Slot* powers = memory() + round.table + 2 * own.twiddle;
          Powers<Real, kRadix>(powers[0], powers[1]).apply(values);
        }
      }
      transform_registers<kRadix, 1>(values);
      if (Kind::kMayWrite && round.writes_directly) {
#pragma unroll
        for (int r = 0; r < kRadix; ++r)
          at(endpoints.to, r) = directed(values[r] * endpoints.scale);
      } else {
#pragma unroll
        for (int r = 0; r < kRadix; ++r) own.to[r * round.done.value] = values[r];
      }
    }
  }

  /// A thread sums a few pairs of a butterfly's outputs, as transform_by_symmetry does all of them.
  /// Inputs and outputs both go in Rader's order, by powers of a generator. The product of input a
  /// and output b is then at a + b, so a thread's roots are a window that slides along the table.
  void run_prime(const Round& round) const {
    constexpr u32 kPairs = kPairsInThread;
    if (round.done.value > 1) apply_twiddles(round);
    const u32 half = round.radix / 2;
    const u32* exponents = exponents_of(round);
#pragma unroll 1
    for (u32 task = threadIdx.x; task < (half + kPairs - 1) / kPairs * round.all.value;
         task += kThreads) {
      const u32 lowest = round.all.quotient(task) * kPairs;
      const Butterfly own = butterfly(round, round.all.remainder(task));
      const Slot* roots = memory() + round.table + lowest;
      const Slot* past_last = own.from + round.radix * round.butterflies;
      Point total = own.from[0];
      Point even[kPairs];
      Point odd[kPairs] = {};
      Point window[kPairs];
#pragma unroll
      for (u32 i = 0; i < kPairs; ++i) {
        even[i] = total;
        if (i + 1 < kPairs) window[i] = roots[i];
      }
#pragma unroll 1
      for (u32 first = 0; first < half; first += kPairs) {
#pragma unroll
        for (u32 a = 0; a < kPairs; ++a) {
          if (first + a >= half) break;
          const int distance = (exponents + first)[a] * round.butterflies;
          const Point early = own.from[distance];
          const Point late = past_last[-distance];
          window[(a + kPairs - 1) % kPairs] = (roots + first)[a + kPairs - 1];
          total = total + (early + late);
#pragma unroll
          for (u32 i = 0; i < kPairs; ++i) {
            even[i] = plus_scaled(even[i], early + late, window[(a + i) % kPairs].re);
            odd[i] = plus_scaled(odd[i], early - late, window[(a + i) % kPairs].im);
          }
        }
      }
      if (lowest == 0) own.to[0] = total;
#pragma unroll
      for (u32 i = 0; i < kPairs; ++i) {
        if (lowest + i >= half) break;
        const u32 k = exponents[lowest + i];
        own.to[k * round.done.value] = even[i] + times_i(odd[i]);
        own.to[(round.radix - k) * round.done.value] = even[i] - times_i(odd[i]);
      }
    }
  }

  /// In place, since several threads read each point of a prime's round.
  void apply_twiddles(const Round& round) const {
    const auto unit = static_cast<Real>(round.turn_unit);
#pragma unroll 1
    for (u32 task = threadIdx.x; task < round.radix * round.all.value; task += kThreads) {
      const u32 r = round.all.quotient(task);
      const Butterfly own = butterfly(round, round.all.remainder(task));
      Slot& slot = own.from[r * round.butterflies];
      slot = phase(static_cast<Real>(r * own.twiddle) * unit) * slot;
    }
    __syncthreads();
  }

  const Rounds& rounds_;
  u32 live_lines_;
  Slot* current_;
  Slot* spare_;
};

}  // namespace structjit::kernels
