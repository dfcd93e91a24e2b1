#include "runtime/ops/butterfly/operation.hpp"

namespace structjit::butterfly {

std::vector<Config> ButterflyMultiply::candidates(const Problem& bucket,
                                                  const Target& target) const {
  return target.kind == DeviceKind::cuda ? cuda_candidates(restore(bucket), target)
                                         : cpu_candidates(restore(bucket), target);
}

std::unique_ptr<const Plan> ButterflyMultiply::plan(const Problem& bucket, const Config& config,
                                                    const Target& target) const {
  return target.kind == DeviceKind::cuda ? cuda_plan(restore(bucket), config, target)
                                         : cpu_plan(restore(bucket), config, target);
}

double ButterflyMultiply::bytes_moved(const Problem& problem) const {
  const ButterflyProblem own = restore(problem);
  const int gradients = own.has_grad_twiddle() ? 1 : 0;
  const double data = static_cast<double>(own.rows) * (2 + gradients) * size_of(own.dtype);
  const int twiddles = 2 * own.size_bits() * (static_cast<int>(own.blocks) + 1) * (1 + gradients) *
                       size_of(own.twiddle_dtype());
  return static_cast<double>(own.stacks) * static_cast<double>(own.size) * (data + twiddles);
}

std::shared_ptr<const void> ButterflyMultiply::set_up(const Problem& problem, Trial& trial) const {
  return set_up_trial(restore(problem), trial);
}

}  // namespace structjit::butterfly
