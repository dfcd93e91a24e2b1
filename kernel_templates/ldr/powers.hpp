#pragma once

#include "ldr/team.hpp"

namespace structjit::kernels::ldr {

/// A block makes some columns of the tables. The running powers are kept in double.
template <class Config>
class Powers {
  using Real = typename Config::Value;
  static constexpr int kElements = PowersArguments::kBlockElements;
  static constexpr double kLeastNormal = kSame<Real, float> ? 0x1p-126 : 0x1p-1022;

 public:
  using Arguments = PowersArguments;
  struct Memory {
    Real peaks[kElements];
  };

  static void run(const Arguments& step, i64 block, Memory& memory) {
    const i64 first = block * kElements;
    const i64 count = step.size - first;
    const i64 live_rows = count_live_rows(step.size, largest_base(step, memory));
    if (block == 0)
      Team::each<kElements>(1, [&](int, int) { *step.live_rows = static_cast<int>(live_rows); });

    constexpr int kSlots = kElements / Team::kSize;
    double bases[kSlots];
    double powers[kSlots];
    double earlier[kSlots];
    Team::each<kElements>(count, [&](int slot, int i) {
      bases[slot] = base(step, first + i);
      powers[slot] = 1;
      earlier[slot] = 0;
    });
    const auto rows = static_cast<int>(live_rows);
    Team::each_repeatedly<kElements>(count, rows, [&](int slot, int i, int k) {
      const i64 offset = k * step.size + first + i;
      static_cast<Real*>(step.powers)[offset] = static_cast<Real>(powers[slot]);
      if (step.slopes)
        static_cast<Real*>(step.slopes)[offset] = static_cast<Real>(k * earlier[slot]);
      earlier[slot] = powers[slot];
      // Arithmetic on subnormal numbers is very slow on some CPUs.
      const double power = powers[slot] * bases[slot];
      powers[slot] = absolute(power) < kLeastNormal ? 0 : power;
    });
  }

 private:
  template <class Number>
  static Number absolute(Number value) {
    return value < 0 ? -value : value;
  }

  static Real base(const Arguments& step, i64 i) {
    return static_cast<const Real*>(step.bases.data)[i * step.bases.strides[3]];
  }

  /// Of all the columns, in magnitude. A NaN counts as 1, so that its column is written in full.
  static Real largest_base(const Arguments& step, Memory& memory) {
    Team::each<kElements>(kElements, [&](int, int item) {
      Real peak = 0;
      for (i64 i = item; i < step.size; i += kElements) {
        const Real value = absolute(base(step, i));
        peak = largest(peak, value == value ? value : 1);
      }
      memory.peaks[item] = peak;
    });
    Team::synchronize();
    Real peak = 0;
    for (const Real value : memory.peaks) peak = largest(peak, value);
    return peak;
  }

  /// Row k has slopes that come from power k - 1.
  static i64 count_live_rows(i64 size, double peak) {
    i64 rows = 1;
    for (double power = 1; rows < size && power >= kLeastNormal; power *= peak) ++rows;
    return rows;
  }
};

}  // namespace structjit::kernels::ldr
