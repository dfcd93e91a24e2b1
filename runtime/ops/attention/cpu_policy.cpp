#include <algorithm>

#include "runtime/core/arithmetic.hpp"
#include "runtime/ops/attention/operation.hpp"

// The Configs of the CPU kernels. A tile has `rows` rows, and meets `step` tokens at a time. Its
// vectors have a row in each of their `lanes`, or run along the `depth`.
namespace structjit::sparse_attention {

std::vector<Config> cpu_candidates(const AttentionProblem& bucket, const Target& target) {
  // These keep a step in the L1 cache, and a tile's arrays small enough for any thread's stack.
  constexpr std::int64_t kTileElements = 8192;
  constexpr std::int64_t kStepElements = 4096;
  constexpr std::int64_t kLargest = 64;
  const std::int64_t lanes = target.vector_bytes / size_of(DType::f32);
  const std::int64_t depth = ceil_power_of_two(bucket.head_dim);
  const std::int64_t block = bucket.block() == 0 ? kLargest : bucket.block();

  std::int64_t rows = std::min(kLargest, kTileElements / depth);
  if (bucket.backward) {
    rows = std::min(rows, block);
  } else {
    rows = std::min(rows, std::min(bucket.group, kLargest) * std::min(bucket.queries, block));
  }
  const std::int64_t step = std::min({kLargest, kStepElements / depth, block});

  std::vector<Config> configs;
  const auto offer = [&](const char* kernel, std::int64_t tile_rows, std::int64_t tokens) {
    configs.push_back(
        {kernel, {{"rows", static_cast<int>(tile_rows)}, {"step", static_cast<int>(tokens)}}});
  };
  if (!bucket.backward && rows < lanes) {
    offer("depth", rows, step);
  } else {
    offer("lanes", std::max(rows, lanes), step);
  }
  if (rows == kLargest && step == kLargest) offer("lanes", rows / 2, step / 2);
  return configs;
}

}  // namespace structjit::sparse_attention
