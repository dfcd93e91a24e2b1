#include "core/text.hpp"
#include "runtime/ops/linear_attention/schema.hpp"

namespace structjit::ops::linear_attention::cuda {

bool splits_time(const Arguments& /*arguments*/) { return false; }

std::vector<Config> candidates(const ChunkProblem& /*bucket*/, const Target& /*target*/) {
  return {{"portable"}};
}

std::unique_ptr<const Plan> plan(const ChunkProblem& /*bucket*/, const Config& /*config*/,
                                 const Target& /*target*/) {
  fail(ErrorCode::invalid_argument, "no GPU plan");
}

}  // namespace structjit::ops::linear_attention::cuda
