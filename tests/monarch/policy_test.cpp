#include <random>

#include "runtime/engine/compilation.hpp"
#include "runtime/ops/monarch/schema.hpp"
#include "tests/support/testing.hpp"

using namespace structjit;

namespace {

void check_plans(const ops::monarch::BlockProblem& problem, const Target& target) {
  const Problem bucket = ops::monarch::kBlockdiagMultiply.erase(problem);
  for (const Config& config : bucket.operation->candidates(bucket, target)) {
    INFO(to_json(bucket), " ", to_string(config), " on ", target.architecture);
    const auto plan = bucket.operation->plan(bucket, config, target);
    for (const KernelInstance& kernel : plan->kernels()) {
      CHECK(kernel.dynamic_shared_bytes >= 0);
      CHECK(kernel.dynamic_shared_bytes <= target.shared_memory_limit);
      CHECK(kernel.threads <= 1024);
    }
    if (config.kernel == "fused" || config.kernel == "wide_rows") {
      const std::int64_t widest = std::max(problem.in_features(), problem.out_features());
      CHECK(widest * config["rows"] * size_of(problem.dtype) <= target.shared_memory_limit);
    }
  }
}

}  // namespace

TEST_CASE("monarch: every candidate fits its GPU, however many blocks there are") {
  std::mt19937_64 random(5);
  const auto power = [&](int most) { return std::int64_t{1} << (random() % (most + 1)); };
  for (const char* architecture : {"sm_75", "sm_86", "sm_90a"}) {
    const Target target = named_target(architecture);
    check_plans({DType::f16, false, 4096, 128, 128, true, 524288, 128, 1024}, target);
    for (int round = 0; round < 300; ++round) {
      const auto dtype = static_cast<DType>(random() % kDTypeNames.size());
      ops::monarch::BlockProblem problem{dtype, round % 2 == 0, power(12), power(8), power(8), true,
                                         1,     power(8),       power(20)};
      problem.second_blocks = std::min(power(20), problem.middle_features());
      check_plans(problem, target);
    }
  }
}
