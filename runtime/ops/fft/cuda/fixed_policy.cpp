#include "runtime/ops/fft/cuda/fixed_policy.hpp"

#include <algorithm>
#include <bit>

#include "runtime/ops/fft/cuda/factored_passes.hpp"

namespace structjit::ops::fft {
namespace {

constexpr int kWarp = 32;
constexpr int kRegisters = 65536;

class FixedPolicy {
 public:
  FixedPolicy(const TransformProblem& bucket, const Target& target)
      : line_(bucket), point_bytes_(2 * size_of(bucket.dtype)), target_(target) {}

  /// A block takes about `block_points`, and a thread at most `held` of them, if it can.
  void offer(int block_points, int held) {
    const int adjacent = line_.interleaved ? 64 / point_bytes_ : 1;
    int lines = std::clamp(block_points / line_.points, adjacent, 256);
    if (line_.interleaved) lines = static_cast<int>(std::bit_floor(static_cast<unsigned>(lines)));
    while (lines > 0 && (shared_bytes(lines) > target_.shared_memory_limit ||
                         lines * line_.points * point_bytes_ > kMostBlockBytes))
      lines /= 2;
    if (lines == 0) return;

    const int most_threads = point_bytes_ == 8 ? 1024 : 512;
    int threads = static_cast<int>(round_up(std::max(lines, 2 * kWarp), kWarp));
    while (threads < most_threads && most_held(lines, threads) > held) threads += kWarp;
    const int registers = most_held(lines, threads) * point_bytes_ / 4 + 4 * point_bytes_;
    const int by_memory = (target_.shared_memory_limit + 1024) / (shared_bytes(lines) + 1024);
    const int by_registers = kRegisters / static_cast<int>(round_up(registers, 8)) / threads;
    const Config config{"fixed",
                        {{"lines", lines},
                         {"threads", threads},
                         {"occupancy", std::max(std::min(by_registers, by_memory), 1)}}};
    if (std::ranges::find(configs, config) == configs.end()) configs.push_back(config);
  }

  std::vector<Config> configs;

 private:
  /// Half of the registers.
  static constexpr int kMostBlockBytes = 128 << 10;

  [[nodiscard]] int shared_bytes(int lines) const {
    return lines * line_.pitch(lines) * point_bytes_;
  }

  /// The points that a thread has in its fullest round.
  [[nodiscard]] int most_held(int lines, int threads) const {
    std::int64_t most = 0;
    for (const int radix : line_.radices.all())
      most = std::max(most, ceil_div(lines * line_.points / radix, threads) * radix);
    return static_cast<int>(most);
  }

  FixedLine line_;
  int point_bytes_;
  const Target& target_;
};

}  // namespace

std::vector<Config> fixed_candidates(const TransformProblem& bucket, const Target& target) {
  FixedPolicy policy(bucket, target);
  // Few threads with many points leave room for the most blocks, whose loads then overlap.
  policy.offer(2048, 24);
  policy.offer(1024, 16);
  policy.offer(2048, 16);
  return std::move(policy.configs);
}

}  // namespace structjit::ops::fft
