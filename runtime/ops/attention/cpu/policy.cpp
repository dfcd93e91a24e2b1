#include <algorithm>

#include "core/arithmetic.hpp"
#include "runtime/ops/attention/schema.hpp"

// The Configs of the CPU kernels. A tile has `rows` rows, and meets `step` tokens at a time. Its
// vectors have a row in each of their `lanes`, or run along the `depth`. The backward pass of
// `lanes_summed` takes five products rather than seven, but each head has at most `splits` blocks.
// In a mixed batch, sequences of up to `decode_queries` take tiles of `decode_rows`.
namespace structjit::ops::attention {
namespace {

constexpr std::int64_t kSmallest = 16;
constexpr std::int64_t kLargest = 64;

Config config_of(const char* kernel, std::int64_t rows, std::int64_t step) {
  return {kernel, {{"rows", static_cast<int>(rows)}, {"step", static_cast<int>(step)}}};
}

/// The number of threads plays no part, or it would change the bits.
std::vector<Config> backward_candidates(const AttentionProblem& bucket, std::int64_t rows,
                                        std::int64_t step) {
  constexpr std::int64_t kEnoughBlocks = 64;
  constexpr std::int64_t kMostSplits = 4;
  const std::int64_t heads =
      std::min(bucket.batch, kEnoughBlocks) * std::min(bucket.key_heads, kEnoughBlocks);
  // A new block mask must cost no compile, so its density plays no part.
  const std::int64_t keys = bucket.block() == 0 ? bucket.keys_seen() : bucket.keys;
  const std::int64_t splits = std::clamp<std::int64_t>(
      std::min(kEnoughBlocks / heads, keys / rows / kLeastTilesInSplit), 1, kMostSplits);
  std::vector<Config> configs{config_of("lanes_summed", rows, step),
                              config_of("lanes", rows, step)};
  configs.front().parameters["splits"] = static_cast<int>(splits);
  // With far fewer blocks than tiles, it would leave a large machine idle.
  const std::int64_t tiles = std::min(ceil_div(bucket.keys, rows), kEnoughBlocks) * heads;
  if (kLeastTilesInSplit * heads * splits < std::min(tiles, kEnoughBlocks))
    std::ranges::reverse(configs);
  return configs;
}

}  // namespace

std::vector<Config> cpu_candidates(const AttentionProblem& bucket, const Target& target) {
  // These keep a step in the L1 cache, and a tile's arrays small enough for any thread's stack.
  constexpr std::int64_t kTileElements = 8192;
  constexpr std::int64_t kStepElements = 4096;
  const std::int64_t lanes = target.vector_bytes / size_of(DType::f32);
  const std::int64_t depth = ceil_power_of_two(std::max(bucket.head_dim, bucket.value_dim()));
  const std::int64_t block = bucket.block() == 0 ? kLargest : bucket.block();
  const std::int64_t step = std::clamp(kStepElements / depth, kSmallest, std::min(kLargest, block));
  std::int64_t rows = std::clamp(kTileElements / depth, kSmallest, kLargest);
  if (bucket.backward) {
    // Most of a larger tile would lie outside what its queries see.
    if (bucket.block() == 0 && bucket.keys_seen() <= kLargest)
      return backward_candidates(bucket, kLargest / 2, std::min(step, kLargest / 2));
    return backward_candidates(bucket, std::min(rows, block), step);
  }

  // Only `lanes` sums in an order that no tile changes, and then the step alone decides the bits.
  const auto rows_for = [&](std::int64_t queries) {
    const std::int64_t needed = std::min(bucket.group, kLargest) * std::min(queries, block);
    return std::clamp(needed, bucket.batch_invariant ? lanes : 1, rows);
  };
  const bool is_mixed = bucket.is_paged() && bucket.lengths == Lengths::packed;
  const std::int64_t decode_rows = rows_for(1);
  if (!is_mixed) rows = bucket.is_paged() ? decode_rows : rows_for(bucket.queries);
  std::vector<Config> configs{config_of(rows < lanes ? "depth" : "lanes", rows, step)};
  if (rows == kLargest && step == kLargest)
    configs.push_back(config_of("lanes", rows / 2, bucket.batch_invariant ? step : step / 2));
  if (!is_mixed) return configs;
  for (Config& config : configs) {
    // More queries fill half of a large tile.
    const auto queries = std::clamp<std::int64_t>(config["rows"] / 2 / bucket.group, 1, kSmallest);
    config.parameters["decode_rows"] = static_cast<int>(decode_rows);
    config.parameters["decode_queries"] = static_cast<int>(queries);
  }
  return configs;
}

}  // namespace structjit::ops::attention
