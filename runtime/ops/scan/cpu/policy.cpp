#include <algorithm>

#include "runtime/ops/scan/schema.hpp"

// The Configs of the CPU kernels. Both have `width` vector lanes, take `span` steps at a time, and
// cut a sequence into pieces of `segment` steps unless that is 0.
//
//   rows       A lane is any piece. `prefetch` is a distance in steps; `bypass` stores past the
//   cache. channels   The lanes are adjacent channels, and a block takes a `strip` of them.
//
// The number of cores plays no part here, so that it cannot change a result.
namespace structjit::ops::scan {
namespace {

constexpr int kCacheLineBytes = 64;

/// Not a power of two, or the lanes of one vector would compete for one set of the cache.
constexpr int kRowSegment = 4096 + 64;
constexpr int kChannelSegment = 1024;

/// With fewer blocks than this, a split's extra pass over memory is worth trying.
constexpr std::int64_t kEnoughBlocks = 16;

/// Outputs this large will have left the cache before anything reads them.
constexpr std::int64_t kBypassBytes = std::int64_t{64} << 20;

int lanes_in(int vector_bytes, DType dtype) { return vector_bytes / real_size_of(dtype); }

std::vector<Config> row_candidates(const RecurrenceProblem& bucket, const Target& target) {
  const int line = kCacheLineBytes / size_of(bucket.dtype);
  const auto rows = [&](int width, int segment, bool bypass) {
    const int span = std::max(static_cast<int>(std::min<std::int64_t>(line, bucket.length)), width);
    return Config{"rows",
                  {{"width", width},
                   {"span", span},
                   {"segment", segment},
                   {"prefetch", bucket.length > 16 * line ? 8 * line : 0},
                   {"bypass", bypass}}};
  };
  // Each lane is a stream of memory for every tensor, so more lanes are not always faster.
  const int narrow = 4;
  const int wide = std::clamp(lanes_in(target.vector_bytes, bucket.dtype), narrow, 8);
  const bool computes_much = is_16_bit(bucket.dtype) || bucket.log_coefficients;
  const int first = computes_much ? wide : narrow;
  const bool large = bucket.sequences * size_of(bucket.dtype) >= kBypassBytes / bucket.length;
  // Storing past the cache gains on Xeons with AVX-512, but halves the backward's speed on Zen 3.
  // AMD's later cores have AVX-512 too, so the width alone does not tell them apart.
  const bool bypass =
      large && target.vector_bytes == kCacheLineBytes && target.model.starts_with("Intel");

  std::vector<Config> configs{rows(first, 0, bypass)};
  if (wide != narrow) configs.push_back(rows(wide + narrow - first, 0, bypass));
  if (large) configs.push_back(rows(first, 0, !bypass));
  if (!bucket.varlen && bucket.length > 4 * kRowSegment &&
      bucket.sequences < kEnoughBlocks * first) {
    configs.insert(configs.begin() + (bucket.sequences < first ? 0 : 1),
                   rows(wide, kRowSegment, bypass));
  }
  return configs;
}

std::vector<Config> channel_candidates(const RecurrenceProblem& bucket, int width) {
  const auto channels = [&](int strip, int segment) {
    return Config{"channels",
                  {{"width", width},
                   {"span", bucket.length < 4 ? 1 : 4},
                   {"strip", strip},
                   {"segment", segment}}};
  };
  const auto blocks = [&](int strip) {
    return bucket.sequences / std::min<std::int64_t>(strip, bucket.channels);
  };
  const int strip = blocks(512) >= kEnoughBlocks ? 512 : 128;
  std::vector<Config> configs{channels(strip, 0)};
  if (bucket.channels > 128) configs.push_back(channels(512 + 128 - strip, 0));
  if (!bucket.varlen && bucket.length > 4 * kChannelSegment && blocks(strip) < kEnoughBlocks) {
    configs.insert(configs.begin() + (blocks(strip) == 1 ? 0 : 1), channels(512, kChannelSegment));
  }
  return configs;
}

}  // namespace

std::vector<Config> cpu_candidates(const RecurrenceProblem& bucket, const Target& target) {
  int width = lanes_in(target.vector_bytes, bucket.dtype);
  // A bucket's channels may be little more than half of its bound.
  while (width > 4 && width > bucket.channels / 2) width /= 2;
  if (bucket.time_last() || bucket.channels < width) return row_candidates(bucket, target);
  return channel_candidates(bucket, width);
}

}  // namespace structjit::ops::scan
