#pragma once

#include "kit/user/gradients.hpp"
#include "kit/user/tuple.hpp"
#include "scan/associative/arguments.hpp"

namespace structjit::kernels {

/// The mathematics of one pass of a user's scan, for both back ends. A Run stands for one or more
/// consecutive steps. There is no empty one, since the user gives no identity.
///
/// With y[t] = combine(y[t-1], x[t]), let A and B be the Jacobians of that step by its arguments.
/// The adjoint scans e[t] = A' (grad_y[t] + e[t+1]), and grad_x[t] = B' (grad_y[t] + e[t+1]).
/// So its Run is an affine map: an offset, and then a gain row by row.
template <class Config>
class Combiner {
 public:
  using Data = typename Config::Data;
  using Base = Wide<Data>;
  using Output = Conditional<Config::kPass == ScanPass::exclusive, Base, Data>;

  static constexpr int kValues = Config::kValues;
  static constexpr bool kAdjoint = Config::kPass == ScanPass::adjoint;
  static constexpr int kRunSize = run_size(Config::kPass, kValues);
  using Values = user::Tuple<Base, kValues>;
  using Run = user::Tuple<Base, kRunSize>;

  /// Only the adjoint reads more than `x`.
  struct Step {
    Values x;
    Values previous;
    Values grad_y;
    bool starts_sequence;  ///< There y is x, and nothing is combined.
  };

  explicit Combiner(const Captures& captures) : captures_(captures) {}

  __attribute__((always_inline)) Run run_of(const Step& step) const {
    if constexpr (kAdjoint) {
      Run run{};
      if (step.starts_sequence) return run;
#pragma unroll
      for (int row = 0; row < kValues; ++row) {
        const Duals y = call(user::Context<Base>{captures_}, seeded(step.previous, row),
                             seeded(step.x, kNoSeed));
        run[row] = slope_along(y, step.grad_y);
#pragma unroll
        for (int column = 0; column < kValues; ++column) run[gain(row, column)] = y[column].slope;
      }
      return run;
    } else {
      return step.x;
    }
  }

  __attribute__((always_inline)) Run join(const Run& earlier, const Run& later) const {
    if constexpr (kAdjoint) {
      Run run{};
#pragma unroll
      for (int row = 0; row < kValues; ++row) {
        run[row] = later[row];
#pragma unroll
        for (int inner = 0; inner < kValues; ++inner) {
          const Base factor = later[gain(row, inner)];
          run[row] += factor * earlier[inner];
#pragma unroll
          for (int column = 0; column < kValues; ++column)
            run[gain(row, column)] += factor * earlier[gain(inner, column)];
        }
      }
      return run;
    } else {
      return call(user::Context<Base>{captures_}, earlier, later);
    }
  }

  /// Extends `prefix` by a step, and returns the step's output. The first step only sets it.
  __attribute__((always_inline)) Values advance(Run& prefix, bool is_first, const Step& step) {
    const Run before = prefix;
    prefix = run_of(step);
    if (!is_first) prefix = join(before, prefix);
    if constexpr (kAdjoint) {
      Values weights = step.grad_y;
#pragma unroll
      for (int i = 0; i < kValues; ++i) weights[i] += is_first ? 0 : before[i];
      return step.starts_sequence ? weights : pull_back(step, weights);
    } else {
      return Config::kPass == ScanPass::inclusive || is_first ? prefix : before;
    }
  }

  /// Follows the last `advance`. On a GPU, the whole warp must call it.
  void flush() {
    if constexpr (Gradients::kIsNeeded) gradients_.flush();
  }

 private:
  using Function = typename Config::Combine;
  using Dual = user::Dual<Base>;
  using Duals = user::Tuple<Dual, kValues>;
  using Gradients = user::CaptureGradients<Conditional<kAdjoint, Function, user::NoFunction>, Base,
                                           Config::kSummation>;
  static constexpr int kNoSeed = -1;

  static constexpr int gain(int row, int column) { return (1 + row) * kValues + column; }

  template <class Context, class Real>
  __attribute__((always_inline)) static user::Tuple<Real, kValues> call(
      Context&& context, const user::Tuple<Real, kValues>& a, const user::Tuple<Real, kValues>& b) {
    if constexpr (kValues > 1) {
      return Function::template call<Real>(context, a, b);
    } else {
      user::Tuple<Real, 1> result;
      result[0] = Function::template call<Real>(context, a[0], b[0]);
      return result;
    }
  }

  static Duals seeded(const Values& values, int seed) {
    Duals duals;
#pragma unroll
    for (int i = 0; i < kValues; ++i) duals[i] = Dual(values[i], i == seed ? 1 : Dual::kNoSlope);
    return duals;
  }

  /// A value with no weight adds nothing, even if it has overflowed.
  static Base slope_along(const Duals& y, const Values& weights) {
    Base sum = 0;
#pragma unroll
    for (int i = 0; i < kValues; ++i) sum += weights[i] == 0 ? 0 : y[i].times(weights[i]);
    return sum;
  }

  /// Returns the gradient of the step's x, and adds to those of the captures.
  __attribute__((always_inline)) Values pull_back(const Step& step, const Values& weights) {
    const Duals a = seeded(step.previous, kNoSeed);
    Values grad_x;
#pragma unroll
    for (int i = 0; i < kValues; ++i)
      grad_x[i] = slope_along(call(user::Context<Base>{captures_}, a, seeded(step.x, i)), weights);
    if constexpr (Gradients::kIsNeeded) {
      gradients_.add(captures_, 1, [&](auto& context) {
        return Dual(0, slope_along(call(context, a, seeded(step.x, kNoSeed)), weights));
      });
    }
    return grad_x;
  }

  const Captures& captures_;
  Gradients gradients_;
};

}  // namespace structjit::kernels
