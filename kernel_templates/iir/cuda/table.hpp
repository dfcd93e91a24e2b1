#pragma once

#include "iir/cascade.hpp"
#include "iir/cuda/double_word.hpp"
#include "kit/cuda/entry.hpp"

// What a scan needs to know of a filter. With s its state, a step is s' = A s + B x.
namespace structjit::kernels::iir {

/// The powers of a narrow filter's A have large entries, whose terms cancel. So whatever joins
/// spans has twice the data's digits.
template <class Data>
using Precise = Conditional<kSame<Data, float>, Double, DoubleDouble>;

template <class Config>
struct Table {
  using Number = Precise<typename Config::Data>;
  static constexpr int kDelays = Cascade<Config, Number, true>::kDelays;

  /// The filter is unstable or ill-conditioned, so only the plain loop may run it.
  int is_serial;
  /// The state after a span, for an impulse at each of its steps.
  alignas(16) Number responses[Config::kSpan][kDelays + kDelays % 2];
  /// A^(span * 2^level), by columns.
  Number powers[Config::kLevels][kDelays][kDelays];
};

/// A block makes one filter's Table, by repeated squaring.
template <class Config>
class MakeTable {
  using Data = typename Config::Data;
  using Number = Precise<Data>;
  static constexpr int kDelays = Table<Config>::kDelays;
  static constexpr int kSpan = Config::kSpan;
  static constexpr int kSpanLevels = log2_of(kSpan);
  static constexpr int kOrder = kDelays / Config::kSections;

  /// Squaring loses the square of a power's growth, and the extra digits cover this much.
  static constexpr double kMostGrowth = kSame<Data, float> ? 0x1p13 : 0x1p24;
  /// Between sections the entries also carry the gains, so they need only leave room for a state.
  static constexpr double kMostGain = 0x1p300;

  static_assert(sizeof(Table<Config>) <=
                table_bytes(kDelays + kDelays % 2, kSpan, Config::kLevels, sizeof(Number)));

 public:
  using Arguments = iir::Arguments;
  static constexpr int kThreads = kBlockThreads;

  /// Each of the arguments' sequences is a filter.
  static void run(const Arguments& arguments) {
    __shared__ Number powers[2][kDelays][kDelays];
    auto& table = static_cast<Table<Config>*>(arguments.tables.data)[blockIdx.x];
    // A's columns, and B, are one step from a unit state or a unit input.
    if (const int column = threadIdx.x; column <= kDelays) {
      Cascade<Config, Number, true> filter;
      filter.load(arguments, Sequence(arguments, blockIdx.x));
#pragma unroll
      for (int i = 0; i < kDelays; ++i) filter.state[i] = Number(i == column ? 1.0 : 0.0);
      filter.step(Number(column == kDelays ? 1.0 : 0.0));
      Number* to = column == kDelays ? table.responses[kSpan - 1] : powers[0][column];
#pragma unroll
      for (int i = 0; i < kDelays; ++i) to[i] = settled(filter.state[i]);
    }
    __syncthreads();

    // Beyond the table, the powers show whether the filter grows over the sequence's length.
    bool is_serial = false;
#pragma unroll 1
    for (int level = 0; level < kSpanLevels + Config::kLevels || arguments.length >> level > 0;
         ++level) {
      const auto& power = powers[level % 2];
      const auto times = [&](const Number* vector, int row) {
        Number sum(0.0);
#pragma unroll 8
        for (int k = 0; k < kDelays; ++k) sum = multiply_add(power[k][row], vector[k], sum);
        return settled(sum);
      };
      for (int i = threadIdx.x; i < kDelays * kDelays; i += kThreads) {
        const int column = i / kDelays;
        const int row = i % kDelays;
        const double limit = row / kOrder == column / kOrder ? kMostGrowth : kMostGain;
        is_serial |= !(fabs(power[column][row][0]) <= limit);
        if (level >= kSpanLevels && level < kSpanLevels + Config::kLevels)
          table.powers[level - kSpanLevels][column][row] = power[column][row];
        powers[1 - level % 2][column][row] = times(power[column], row);
      }
      if (level < kSpanLevels) {
        for (int i = threadIdx.x; i < kDelays << level; i += kThreads) {
          const int step = kSpan - 1 - i / kDelays;
          table.responses[step - (1 << level)][i % kDelays] =
              times(table.responses[step], i % kDelays);
        }
      }
      __syncthreads();
    }
    is_serial = __syncthreads_or(is_serial);
    if (threadIdx.x == 0) table.is_serial = is_serial;
  }
};

}  // namespace structjit::kernels::iir
