#include "runtime/ops/scan/schema.hpp"

namespace structjit::ops::scan {
namespace {

/// Counts for which both policies choose one plain pass over each sequence.
RecurrenceProblem with_walking_counts(RecurrenceProblem problem) {
  problem.sequences = problem.time_last() ? 512 : 16384;
  problem.length = problem.time_last() ? 2048 : 256;
  problem.channels = problem.time_last() ? 1 : 512;
  return problem;
}

// Each step gives up more speed: first the counts, then the alignment, and last the layout and the
// kind of coefficients, both of which change when an extent happens to be 1.
Problem fallback(const Problem& bucket) {
  const auto erase = [](const RecurrenceProblem& typed) -> Problem {
    return kLinearRecurrence.erase(typed);
  };
  RecurrenceProblem own = decltype(kLinearRecurrence)::restore(bucket);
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

double bytes_moved(const RecurrenceProblem& problem) {
  const int c_bytes =
      problem.coefficients == Coefficients::constant ? 0 : size_of(problem.c_dtype());
  const int step_bytes = problem.has_grad_c() ? 3 * size_of(problem.dtype) + 2 * c_bytes
                                              : 2 * size_of(problem.dtype) + c_bytes;
  return static_cast<double>(problem.sequences) * static_cast<double>(problem.length) * step_bytes;
}

}  // namespace

constexpr OperationOf<RecurrenceProblem, kRecurrenceFields> kLinearRecurrence{{
    .name = "linear_recurrence",
    .cuda = {cuda_candidates, cuda_plan},
    .cpu = {cpu_candidates, cpu_plan},
    .bytes_moved = bytes_moved,
    .set_up = set_up_trial,
    .fallback = fallback,
}};

}  // namespace structjit::ops::scan
