#include <algorithm>

#include "core/arithmetic.hpp"
#include "runtime/ops/fft/cpu/factoring.hpp"
#include "runtime/ops/fft/schema.hpp"

// The Configs of the CPU kernels. A vector has at most `lanes` points of one signal in a `line`,
// and one point of `lanes` signals `abreast`. A round has a radix of at most 2^`radix`, and
// `prefetch` asks for the next signal while one is transformed.
namespace structjit::ops::fft {
namespace {

int lanes_of(DType dtype, const Target& target) {
  return std::min(target.vector_bytes / real_size_of(dtype), 16);
}

std::vector<Config> line_candidates(DType dtype, std::int64_t points, bool prefetch,
                                    const Target& target) {
  const int lanes = lanes_of(dtype, target);
  const auto config = [](int width, bool ahead) {
    return Config{"line", {{"lanes", width}, {"radix", 3}, {"prefetch", ahead}}};
  };
  std::vector<Config> configs{config(lanes, prefetch)};
  if (prefetch) configs.push_back(config(lanes, false));
  if (lanes > 4 && points >= std::int64_t{lanes} * lanes)
    configs.push_back(config(lanes / 2, prefetch));
  return configs;
}

bool is_complex_to_complex(const TransformProblem& bucket) {
  return bucket.kind <= kernels::TransformKind::ifft;
}

std::int64_t longest_length(const TransformProblem& bucket) {
  return bucket.padded ? ceil_div(bucket.points, 2) : bucket.points;
}

/// How many signals to transform side by side, or 0 if a line is faster.
int batch_lanes(const TransformProblem& bucket, const Target& target) {
  constexpr std::int64_t kFewestLanes = 8;
  const int widest = lanes_of(bucket.dtype, target);
  const std::int64_t n = longest_length(bucket);
  if (n == 1) return 0;
  // A line would take its points singly. The limit bounds a worker's memory.
  if (bucket.interleaved) return n <= 1 << 14 && bucket.signals >= widest ? widest : 0;

  // A vector's worth of each signal is transposed at a time.
  const std::int64_t reals = n * (is_complex_to_complex(bucket) ? 2 : 1);
  auto lanes = static_cast<int>(
      std::min<std::int64_t>(std::max(bucket.padded ? reals / 2 : reals, kFewestLanes), widest));
  bool is_short = bucket.padded ? n <= 1024 : reals <= 4 * std::int64_t{widest};
  // A group of such wide vectors soon outgrows the L1 cache, and a line gains from their width.
  if (bucket.padded && target.vector_bytes == 64 && n > 64) {
    lanes = widest / 2;
    is_short = reals * real_size_of(bucket.dtype) <= 2048;
  }
  // Longer signals gain less, so the idle lanes of a last group must count for less.
  return is_short && bucket.signals >= lanes * ceil_div(n, 128) ? lanes : 0;
}

}  // namespace

std::vector<Config> cpu_candidates(const TransformProblem& bucket, const Target& target) {
  // The next signal must fit in the L2 cache, and the whole batch must not.
  constexpr std::int64_t kMostPointsAhead = 1 << 13;
  constexpr std::int64_t kCachedPoints = 1 << 17;
  const std::int64_t n = longest_length(bucket);
  const bool prefetch = is_complex_to_complex(bucket) && !bucket.interleaved &&
                        n <= kMostPointsAhead && bucket.signals > kCachedPoints / n;
  std::vector<Config> configs = line_candidates(bucket.dtype, bucket.points, prefetch, target);
  if (const int lanes = batch_lanes(bucket, target); lanes > 0)
    configs.insert(configs.begin(), {std::string(kAbreast), {{"lanes", lanes}, {"radix", 3}}});
  return configs;
}

std::vector<Config> cpu_candidates(const ConvolutionProblem& bucket, const Target& target) {
  return line_candidates(bucket.dtype, bucket.points, false, target);
}

std::vector<Config> cpu_candidates(const WelchProblem& bucket, const Target& target) {
  return line_candidates(bucket.dtype, bucket.points, false, target);
}

}  // namespace structjit::ops::fft
