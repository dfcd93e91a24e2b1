#include "runtime/ops/scan/operation.hpp"

namespace structjit::scan {
namespace {

/// Counts for which both policies choose one plain pass over each sequence.
RecurrenceProblem with_walking_counts(RecurrenceProblem problem) {
  problem.sequences = problem.time_last() ? 512 : 16384;
  problem.length = problem.time_last() ? 2048 : 256;
  problem.channels = problem.time_last() ? 1 : 512;
  return problem;
}

}  // namespace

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

// Each step gives up more speed: first the counts, then the alignment, and last the layout and the
// kind of coefficients, both of which change when an extent happens to be 1.
Problem LinearRecurrence::fallback(const Problem& bucket) const {
  RecurrenceProblem own = restore(bucket);
  if (erase(with_walking_counts(own)) != bucket) return erase(with_walking_counts(own));
  if (!own.unaligned || !own.nested) {
    own.unaligned = own.nested = true;
    if (own.coefficients == Coefficients::dense) own.coefficients = Coefficients::strided;
    return erase(own);
  }
  own.layout = Layout::time_last;
  own.coefficients = own.has_grad_c() ? Coefficients::shared : Coefficients::strided;
  return erase(with_walking_counts(own));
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
