#include <algorithm>

#include "runtime/ops/butterfly/hadamard.hpp"

// The Configs of the Hadamard kernels. A position is `width` adjacent elements, and a round takes
// `radix` stages. On a GPU the rest are as for the butterfly, but `prefetch` is a distance in rows.
namespace structjit::ops::butterfly {
namespace {

using kernels::log2_of;

void offer(std::vector<Config>& configs, const Config& config) {
  if (std::ranges::find(configs, config) == configs.end()) configs.push_back(config);
}

}  // namespace

std::vector<Config> cuda_candidates(const HadamardProblem& bucket, const Target& target) {
  const int real_bytes = real_size_of(bucket.dtype);
  const auto width = static_cast<int>(std::min<std::int64_t>(bucket.size, 16 / real_bytes));
  const int bits = log2_of(bucket.size / width);
  const int most_bits = log2_of(target.shared_memory_limit / 16);

  std::vector<Config> configs;
  const auto offer_tile = [&](int tile, int radix) {
    radix = std::clamp(radix, std::min(std::max(tile - 10, 1), tile), tile);
    // Where one block fills a multiprocessor, no other's loads overlap its arithmetic.
    const bool prefetch = tile == most_bits && tile == bits && is_16_bit(bucket.dtype);
    offer(configs, {"passes",
                    {{"width", width},
                     {"tile", tile},
                     {"radix", radix},
                     {"teams", std::max(128 >> (tile - radix), 1)},
                     {"prefetch", prefetch ? target.multiprocessors : 0},
                     {"occupancy", 0}}});
  };
  if (bits <= most_bits) {
    // Elements that move singly need a whole warp along a row.
    const int radix = bits <= 10 ? std::clamp(bits - (bucket.unaligned ? 5 : 3), 1, 3) : 4;
    if (bits > 12) offer_tile(bits, radix + 1);
    offer_tile(bits, radix);
    offer_tile(bits, radix + 1);
    offer_tile(bits, radix - 1);
  }
  if (bits > 11) {
    offer_tile(11, 4);
    offer_tile(11, 3);
  }
  // A few long rows keep only as many multiprocessors busy, which costs more than a second launch
  // if their elements move singly or are wide.
  const bool is_slow = bucket.unaligned || !is_16_bit(bucket.dtype);
  if (bits > 12 && is_slow && bucket.rows <= target.multiprocessors / 8)
    std::ranges::rotate(configs, configs.end() - 2);
  return configs;
}

std::vector<Config> cpu_candidates(const HadamardProblem& bucket, const Target& target) {
  const auto width = static_cast<int>(
      std::min<std::int64_t>(bucket.size, target.vector_bytes / real_size_of(bucket.dtype)));
  const int bits = log2_of(bucket.size / width);
  std::vector<Config> configs;
  for (const int radix : {3, target.vector_bytes == 64 ? 4 : 2}) {
    offer(configs, {"rounds", {{"width", width}, {"radix", std::min(radix, bits)}}});
  }
  return configs;
}

}  // namespace structjit::ops::butterfly
