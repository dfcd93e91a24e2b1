#include "runtime/ops/scan/operation.hpp"

namespace structjit::scan {

std::vector<Config> LinearRecurrence::candidates(const Problem& bucket,
                                                 const Target& target) const {
  return target.kind == DeviceKind::cuda ? cuda_candidates(restore(bucket), target)
                                         : cpu_candidates(restore(bucket), target);
}

std::unique_ptr<const Plan> LinearRecurrence::plan(const Problem& bucket, const Config& config,
                                                   const Target& target) const {
  return target.kind == DeviceKind::cuda ? cuda_plan(restore(bucket), config, target)
                                         : cpu_plan(restore(bucket), config, target);
}

double LinearRecurrence::bytes_moved(const Problem& problem) const {
  const RecurrenceProblem own = restore(problem);
  const int c_bytes = own.coefficients == Coefficients::constant ? 0 : size_of(own.c_dtype());
  const int step_bytes =
      own.has_grad_c() ? 3 * size_of(own.dtype) + 2 * c_bytes : 2 * size_of(own.dtype) + c_bytes;
  return static_cast<double>(own.sequences) * static_cast<double>(own.length) * step_bytes;
}

std::shared_ptr<const void> LinearRecurrence::set_up(const Problem& problem, Trial& trial) const {
  return set_up_trial(restore(problem), trial);
}

}  // namespace structjit::scan
