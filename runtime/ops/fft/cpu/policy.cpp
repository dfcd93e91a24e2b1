#include <algorithm>

#include "runtime/core/arithmetic.hpp"
#include "runtime/ops/fft/operation.hpp"

// The Configs of the CPU kernels. A vector has at most `lanes` points, a round has a radix of at
// most 2^`radix`, and `prefetch` asks for the next signal while one is transformed.
namespace structjit::fourier {
namespace {

std::vector<Config> line_candidates(DType dtype, std::int64_t points, bool prefetch,
                                    const Target& target) {
  const int lanes = std::min(target.vector_bytes / real_size_of(dtype), 16);
  const auto config = [](int width, bool ahead) {
    return Config{"line", {{"lanes", width}, {"radix", 3}, {"prefetch", ahead}}};
  };
  std::vector<Config> configs{config(lanes, prefetch)};
  if (prefetch) configs.push_back(config(lanes, false));
  if (lanes > 4 && points >= std::int64_t{lanes} * lanes)
    configs.push_back(config(lanes / 2, prefetch));
  return configs;
}

}  // namespace

std::vector<Config> cpu_candidates(const TransformProblem& bucket, const Target& target) {
  // The next signal must fit in the L2 cache, and the whole batch must not.
  constexpr std::int64_t kMostPointsAhead = 1 << 13;
  constexpr std::int64_t kCachedPoints = 1 << 17;
  const std::int64_t n = bucket.padded ? ceil_div(bucket.points, 2) : bucket.points;
  const bool prefetch = bucket.kind <= kernels::TransformKind::ifft && !bucket.interleaved &&
                        n <= kMostPointsAhead && bucket.signals > kCachedPoints / n;
  return line_candidates(bucket.dtype, bucket.points, prefetch, target);
}

std::vector<Config> cpu_candidates(const ConvolutionProblem& bucket, const Target& target) {
  return line_candidates(bucket.dtype, bucket.points, false, target);
}

std::vector<Config> cpu_candidates(const WelchProblem& bucket, const Target& target) {
  return line_candidates(bucket.dtype, bucket.points, false, target);
}

}  // namespace structjit::fourier
