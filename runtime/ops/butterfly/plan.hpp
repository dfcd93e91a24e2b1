#pragma once

#include <optional>

#include "core/arithmetic.hpp"
#include "runtime/ops/butterfly/schema.hpp"
#include "runtime/ops/common/strided_sum.hpp"

namespace structjit::ops::butterfly {

/// What the plans of both back ends do: multiply, and then sum the workers' parts of the gradients.
class ButterflyPlan : public Plan {
 public:
  void issue(const void* operands, Launcher& launcher) const final;

 protected:
  ButterflyPlan(const ButterflyProblem& bucket, const Target& target);

  [[nodiscard]] const ButterflyProblem& bucket() const { return bucket_; }

  /// Scratch for `count` accumulators.
  [[nodiscard]] void* accumulators(Launcher& launcher, std::int64_t count) const {
    return launcher.scratch(count * size_of(bucket_.wide_dtype()));
  }

  /// A worker adds its gradients' terms one after another. With more than this, float's rounding
  /// errors could add up to the tolerance, so there must be more workers.
  [[nodiscard]] std::int64_t fewest_parts(std::int64_t terms) const {
    constexpr std::int64_t kMostTerms = 512;
    return bucket_.backward && terms > kMostTerms ? ceil_div(terms, kMostTerms) : 1;
  }

  /// At least one.
  [[nodiscard]] virtual std::int64_t count_parts(
      const kernels::ButterflyArguments& arguments) const = 0;
  virtual void multiply(kernels::ButterflyArguments& arguments,
                        const kernels::EpilogueArguments* epilogue, Launcher& launcher) const = 0;
  /// If so, `twiddle_sums` is the gradient itself.
  [[nodiscard]] virtual bool writes_grad_twiddle_directly(const ButterflyCall& call,
                                                          std::int64_t parts) const;

 private:
  /// The places that the kernels write their terms to.
  void place_terms(const ButterflyCall& call, kernels::ButterflyArguments& arguments,
                   Launcher& launcher) const;
  void sum_terms(const ButterflyCall& call, const kernels::ButterflyArguments& arguments,
                 Launcher& launcher) const;

  ButterflyProblem bucket_;
  StridedSum data_sum_{};
  StridedSum twiddle_sum_{};
};

/// The shared memory of a block, under the GPU's Configs named "passes" and "cluster".
int exchange_bytes(const ButterflyProblem& bucket, const Config& config);

/// The GPU's Config named "square", which not every bucket has, and its Plan.
std::optional<Config> dense_candidate(const ButterflyProblem& bucket, const Target& target);
std::unique_ptr<const Plan> dense_plan(const ButterflyProblem& bucket, const Config& config,
                                       const Target& target);

}  // namespace structjit::ops::butterfly
