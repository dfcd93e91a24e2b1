#include "runtime/core/text.hpp"
#include "runtime/ops/block_sparse/back_ends.hpp"

namespace structjit::block_sparse {

std::vector<Config> cuda_candidates(const SpmmProblem& /*bucket*/, const Target& /*target*/) {
  fail(ErrorCode::unavailable, "the operation has no kernel for this device");
}

std::unique_ptr<const Plan> cuda_plan(const SpmmProblem& /*bucket*/, const Config& /*config*/,
                                      const Target& /*target*/) {
  fail(ErrorCode::unavailable, "the operation has no kernel for this device");
}

std::vector<Config> cuda_candidates(const SampledProblem& /*bucket*/, const Target& /*target*/) {
  fail(ErrorCode::unavailable, "the operation has no kernel for this device");
}

std::unique_ptr<const Plan> cuda_plan(const SampledProblem& /*bucket*/, const Config& /*config*/,
                                      const Target& /*target*/) {
  fail(ErrorCode::unavailable, "the operation has no kernel for this device");
}

}  // namespace structjit::block_sparse
