#include "runtime/ops/attention/operation.hpp"

namespace structjit::sparse_attention {

std::vector<Config> Attention::candidates(const Problem& bucket, const Target& target) const {
  return target.kind == DeviceKind::cuda ? cuda_candidates(restore(bucket), target)
                                         : cpu_candidates(restore(bucket), target);
}

std::unique_ptr<const Plan> Attention::plan(const Problem& bucket, const Config& config,
                                            const Target& target) const {
  return target.kind == DeviceKind::cuda ? cuda_plan(restore(bucket), config, target)
                                         : cpu_plan(restore(bucket), config, target);
}

double Attention::bytes_moved(const Problem& problem) const {
  const AttentionProblem own = restore(problem);
  const auto real = [](std::int64_t count) { return static_cast<double>(count); };
  const double tokens = real(own.group) * real(own.queries) + real(own.keys);
  return (own.backward ? 4 : 2) * real(own.batch) * real(own.key_heads) * tokens *
         real(own.head_dim * size_of(own.dtype()));
}

std::shared_ptr<const void> Attention::set_up(const Problem& problem, Trial& trial) const {
  return set_up_trial(restore(problem), trial);
}

}  // namespace structjit::sparse_attention
