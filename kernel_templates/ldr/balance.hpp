#pragma once

#include "ldr/team.hpp"

namespace structjit::kernels::ldr {

/// The logarithm of what is to be least is convex and piecewise linear in log c, so cutting planes
/// find its minimum in a few passes. One pass shows that ordinary operators keep c = 1.
template <class Config>
class Balance {
  using Real = typename Config::Value;
  static constexpr int kParts = kTeamThreads / 2;  ///< For each subdiagonal, at most.
  /// Each part that is scaled on its own may add one rounding error to a product.
  static constexpr int kShortestScaledPart = 32;
  static constexpr int kMostPasses = 16;
  /// A factor of 4 in the error is not worth another pass.
  static constexpr double kCloseEnough = 1.4;

  /// The magnitude of a product of so many adjacent entries.
  struct Run {
    double product;
    int length;

    static Run empty() { return {1, 0}; }
    Run then(Run next) const {
      // Arithmetic on subnormal numbers is very slow on some CPUs.
      const double both = product * next.product;
      return {both < 0x1p-900 ? 0 : both, length + next.length};
    }
    Run or_larger(Run other) const { return other.product > product ? other : *this; }
  };

  /// A range's whole run, and its largest ones: from its start, to its end, and anywhere.
  struct Runs {
    Run whole;
    Run first;
    Run last;
    Run inner;

    void append(Run entry) {
      whole = whole.then(entry);
      first = first.or_larger(whole);
      last = Run::empty().or_larger(last.then(entry));
      inner = inner.or_larger(last);
    }
    Runs then(const Runs& next) const {
      return {whole.then(next.whole), first.or_larger(whole.then(next.first)),
              next.last.or_larger(last.then(next.whole)),
              inner.or_larger(next.inner).or_larger(last.then(next.first))};
    }
  };

  /// A tangent, as a function of log c.
  struct Line {
    double intercept;
    double slope;

    double at(double log_c) const { return intercept + slope * log_c; }
  };

 public:
  using Arguments = BalanceArguments;
  struct Memory {
    Runs parts[2][kParts];
  };

  static void run(const Arguments& step, i64 /*block*/, Memory& memory) {
    const Real c = factor_at(best_log_factor(step, memory));
    Team::each<kTeamThreads>(
        2, [&](int, int side) { static_cast<Real*>(step.factors)[side] = side == 0 ? c : 1 / c; });
    if (c == 1) {
      copy(step);
    } else {
      each_part(step, kShortestScaledPart,
                [&](int side, int, i64 begin, i64 end) { scale(step, side, c, begin, end); });
    }
  }

 private:
  static Real entry(const Arguments& step, int side, i64 i) {
    const StridedTensor& subdiag = side == 0 ? step.subdiags[0] : step.subdiags[1];
    return static_cast<const Real*>(subdiag.data)[i * subdiag.strides[3]];
  }

  static Real fused(Real a, Real b, Real c) {
    using One = Vector<Real, 1>;
    return multiply_add(One(a), One(b), One(c))[0];
  }
  static Real factor_at(double log_c) {
    return log_c == 0 ? 1 : exponential(Vector<Real, 1>(static_cast<Real>(log_c)))[0];
  }
  /// To within 0.06, from a double's exponent and a straight line.
  static double rough_log(double value) {
    return (static_cast<double>(bit_cast<i64>(value)) * 0x1p-52 - 1023) * 0.693147;
  }

  /// Parts past the end are empty.
  template <class Body>
  static void each_part(const Arguments& step, i64 shortest, const Body& body) {
    const i64 length = largest(shortest, (step.size + kParts - 1) / kParts);
    Team::each<2 * kParts>(2 * kParts, [&](int, int item) {
      const i64 begin = item % kParts * length;
      body(item / kParts, item % kParts, begin, smallest(begin + length, step.size));
    });
  }

  static void copy(const Arguments& step) {
    Real* __restrict__ out = static_cast<Real*>(step.out);
    Team::each<kTeamThreads>(Team::kSize, [&](int, int item) {
#pragma unroll 4
      for (i64 i = item; i < step.size; i += Team::kSize) {
        const Real both[] = {entry(step, 0, i), entry(step, 1, i)};
        out[i] = both[0];
        out[step.size + i] = both[1];
      }
    });
  }

  /// Equal entries would all round one way, and their products drift. So each makes up for the
  /// relative error of those before it.
  static void scale(const Arguments& step, int side, Real c, i64 begin, i64 end) {
    const Real factor = side == 0 ? c : 1 / c;
    const Real factor_error = side == 0 ? 0 : fused(-factor, c, 1);
    Real owed = 0;
    for (i64 i = begin; i < end; ++i) {
      const Real value = entry(step, side, i);
      owed += factor_error;
      const Real scaled = owed == 0 ? value * factor : fused(value, factor, value * factor * owed);
      static_cast<Real*>(step.out)[side * step.size + i] = scaled;
      const Real error = fused(value, factor, -scaled) / scaled;
      owed = error - error == 0 ? owed + error : 0;
    }
  }

  static Line tangent_at(const Arguments& step, double log_c, Memory& memory) {
    const double c = factor_at(log_c);
    each_part(step, 1, [&](int side, int part, i64 begin, i64 end) {
      const double factor = side == 0 ? c : 1 / c;
      Runs runs{Run::empty(), Run::empty(), Run::empty(), Run::empty()};
#pragma unroll 8
      for (i64 i = begin; i < end; ++i) {
        const double value = entry(step, side, i) * factor;
        runs.append({value < 0 ? -value : value, 1});
      }
      memory.parts[side][part] = runs;
    });
    for (int width = 1; width < kParts; width *= 2) {
      Team::synchronize();
      Team::each<2 * kParts>(kParts / width, [&](int, int item) {
        Runs* left = &memory.parts[item % 2][item / 2 * 2 * width];
        *left = left->then(left[width]);
      });
    }
    Team::synchronize();
    const Run a = memory.parts[0][0].inner;
    const Run b = memory.parts[1][0].inner;
    Team::synchronize();
    const double slope = a.length - b.length;
    return {rough_log(a.product) + rough_log(b.product) - slope * log_c, slope};
  }

  static double best_log_factor(const Arguments& step, Memory& memory) {
    Line falling{0, 0};
    Line rising{0, 0};
    double log_c = 0;
    double best = 0;
    double least = 0;
    for (int pass = 0; pass < kMostPasses; ++pass) {
      const Line line = tangent_at(step, log_c, memory);
      if (pass == 0 || line.at(log_c) < least) {
        best = log_c;
        least = line.at(log_c);
      }
      if (line.slope == 0) break;
      (line.slope < 0 ? falling : rising) = line;
      log_c = (falling.intercept - rising.intercept) / (rising.slope - falling.slope);
      if (least - rising.at(log_c) < kCloseEnough) break;
    }
    return best;
  }
};

}  // namespace structjit::kernels::ldr
