#include <algorithm>

#include "runtime/ops/butterfly/schema.hpp"

// The Configs of the CPU kernels. A worker takes at least `groups` groups of `rows` rows.
//
//   rounds     A vector holds one position of a group, and a round takes `radix` stages.
//   few_rows   A vector holds `width` adjacent positions of one row.
namespace structjit::ops::butterfly {

std::vector<Config> cpu_candidates(const ButterflyProblem& bucket, const Target& target) {
  // A worker's array of positions should stay in the L2 cache.
  constexpr std::int64_t kArrayBytes = 1 << 20;
  const std::int64_t fitting = kArrayBytes / (bucket.size * size_of(bucket.wide_dtype()));
  const std::int64_t lanes = target.vector_bytes / real_size_of(bucket.dtype);
  const int rows =
      static_cast<int>(std::max<std::int64_t>(std::min({lanes, bucket.rows, fitting}), 2));
  const bool large = bucket.rows >= (4 << 20) / (bucket.size * size_of(bucket.dtype));

  std::vector<Config> configs;
  const auto offer = [&](int vector_rows, int radix, bool prefetch) {
    const Config config{"rounds",
                        {{"rows", vector_rows},
                         {"radix", std::min(radix, bucket.size_bits())},
                         {"groups", bucket.has_grad_twiddle() ? 8 : 1},
                         {"prefetch", prefetch && !bucket.backward}}};
    if (std::ranges::find(configs, config) == configs.end()) configs.push_back(config);
  };
  const int radix = bucket.base4 || is_complex(bucket.dtype) || bucket.has_grad_twiddle() ? 2 : 3;
  offer(rows, radix, large);
  if (rows > 4) offer(rows / 2, radix, large);
  if (large) offer(rows, 2, true);
  if (large) offer(rows, radix, false);

  // Its backward pass keeps the input of every stage, which is too much for many long rows.
  const bool keeps_much = bucket.has_grad_twiddle() && bucket.rows > 2 && fitting < lanes;
  // Once those inputs leave the L2 cache, only a single row still gains.
  const bool spills = bucket.has_grad_twiddle() && bucket.rows > 1 &&
                      bucket.rows > fitting / (bucket.size_bits() + 1);
  const bool idles_lanes = std::min(bucket.rows, fitting) < lanes;
  if ((idles_lanes || bucket.rows == lanes) && bucket.size >= 64 && !bucket.has_dense_steps() &&
      !keeps_much) {
    configs.insert(configs.begin() + (idles_lanes && !spills ? 0 : 1),
                   {"few_rows",
                    {{"rows", fitting < 8 ? 4 : 8},
                     {"width", std::max(static_cast<int>(lanes), 4)},
                     {"groups", bucket.has_grad_twiddle() ? 8 : 1}}});
  }
  return configs;
}

}  // namespace structjit::ops::butterfly
