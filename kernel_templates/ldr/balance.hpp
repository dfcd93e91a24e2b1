#pragma once

#include "ldr/team.hpp"

namespace structjit::kernels::ldr {

/// The logarithm of what is to be least is convex and piecewise linear in log c, so cutting planes
/// find its minimum in a few passes. One pass shows that ordinary operators keep c = 1.
template <class Config>
class Balance {
  using Real = typename Config::Value;
  static constexpr int kParts = kTeamThreads / 2;  ///< For each subdiagonal, at most.
  static constexpr int kShortestPart = 64;
  static constexpr int kMostPasses = 16;
  /// A factor of 4 in the error is not worth another pass.
  static constexpr double kCloseEnough = 1.4;

  /// The magnitude of a product of so many adjacent entries.
  struct Run {
    double product;
    double length;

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

    static Runs of(Run entry) {
      const Run best = Run::empty().or_larger(entry);
      return {entry, best, best, best};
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
    each_part(step, [&](int side, int part, i64 begin, i64 end) {
      const Real factor = side == 0 ? c : 1 / c;
      if (part == 0) static_cast<Real*>(step.factors)[side] = factor;
      // Equal entries would all round one way, and their products drift. So each makes up for the
      // relative error of those before it.
      const Real factor_error = side == 0 ? 0 : fused(-factor, c, 1);
      Real owed = 0;
      for (i64 i = begin; i < end; ++i) {
        const Real value = entry(step, side, i);
        owed += factor_error;
        const Real scaled =
            owed == 0 ? value * factor : fused(value, factor, value * factor * owed);
        static_cast<Real*>(step.out)[side * step.size + i] = scaled;
        const Real error = fused(value, factor, -scaled) / scaled;
        owed = error - error == 0 ? owed + error : 0;
      }
    });
  }

 private:
  static Real entry(const Arguments& step, int side, i64 i) {
    const Strided& subdiag = side == 0 ? step.subdiags[0] : step.subdiags[1];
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

  static i64 part_length(const Arguments& step) {
    return largest<i64>(kShortestPart, (step.size + kParts - 1) / kParts);
  }

  template <class Body>
  static void each_part(const Arguments& step, const Body& body) {
    Team::each<2 * kParts>(2 * kParts, [&](int, int item) {
      const i64 begin = item % kParts * part_length(step);
      if (begin < step.size)
        body(item / kParts, item % kParts, begin, smallest(begin + part_length(step), step.size));
    });
  }

  static Line tangent_at(const Arguments& step, double log_c, Memory& memory) {
    const double c = factor_at(log_c);
    each_part(step, [&](int side, int part, i64 begin, i64 end) {
      const double factor = side == 0 ? c : 1 / c;
      Runs runs = Runs::of(Run::empty());
      for (i64 i = begin; i < end; ++i) {
        const double value = entry(step, side, i) * factor;
        runs = runs.then(Runs::of({value < 0 ? -value : value, 1}));
      }
      memory.parts[side][part] = runs;
    });
    Team::synchronize();
    Runs a = memory.parts[0][0];
    Runs b = memory.parts[1][0];
    for (int part = 1; part * part_length(step) < step.size; ++part) {
      a = a.then(memory.parts[0][part]);
      b = b.then(memory.parts[1][part]);
    }
    Team::synchronize();
    const double slope = a.inner.length - b.inner.length;
    return {rough_log(a.inner.product) + rough_log(b.inner.product) - slope * log_c, slope};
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
