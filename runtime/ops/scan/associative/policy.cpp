#include <algorithm>
#include <bit>

#include "runtime/ops/scan/associative/schema.hpp"

// On a GPU, `units`, `threads`, `chunks` and `span` shape a tile, as in
// kernel_templates/scan/cuda/fragment.hpp. On the CPU, `width`, `sequences` and `span` do.
//
//   walk    A block takes all the tiles of its sequences.
//   split   A sequence is cut into `segments`, which a first kernel reduces. It is read twice.
namespace structjit::ops::scan::associative {
namespace {

int clamp(std::int64_t value, int low, int high) {
  return static_cast<int>(std::clamp<std::int64_t>(value, low, high));
}

int floor_power_of_two(int value) {
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::max(value, 1))));
}

void offer(std::vector<Config>& configs, Config config) {
  if (std::ranges::count(configs, config) == 0) configs.push_back(std::move(config));
}

Config split(Config walk, int segments) {
  walk.kernel = "split";
  walk.parameters["segments"] = segments;
  return walk;
}

class CudaPolicy {
 public:
  CudaPolicy(const ScanProblem& bucket, const Target& target)
      : bucket_(bucket), multiprocessors_(floor_power_of_two(target.multiprocessors)) {}

  [[nodiscard]] std::vector<Config> candidates() const {
    const std::vector<Config> walks = bucket_.time_last() ? row_walks() : channel_walks();
    const Config& usual = walks.front();
    const std::int64_t blocks = ceil_div(bucket_.sequences, usual["units"]);
    const std::int64_t tiles = bucket_.length / usual["threads"] / usual["chunks"] / usual["span"];
    // Each block joins the totals of the segments before it, so their number is bounded.
    const auto segments = [&](int blocks_each) {
      return clamp(std::min(blocks_each * multiprocessors_ / blocks, tiles), 2,
                   32 * usual["threads"]);
    };
    const bool may_split = tiles >= 8 && blocks <= 4 * multiprocessors_;

    std::vector<Config> configs;
    if (may_split && blocks < multiprocessors_) {
      offer(configs, split(usual, segments(16)));
      offer(configs, split(usual, segments(4)));
      if (blocks < multiprocessors_ / 8) return configs;
    }
    offer(configs, usual);
    if (may_split) offer(configs, split(usual, segments(16)));
    for (const Config& walk : walks) offer(configs, walk);
    return configs;
  }

 private:
  /// What a thread can hold. With the limits on threads below, it also keeps the runs that a block
  /// exchanges within 48 KiB of shared memory.
  [[nodiscard]] int usual_steps() const {
    return clamp(floor_power_of_two((bucket_.backward ? 96 : 128) / bucket_.run_bytes()), 1,
                 bucket_.backward ? 8 : 16);
  }
  [[nodiscard]] int most_threads() const { return bucket_.run_bytes() > 64 ? 128 : 256; }

  [[nodiscard]] Config tile(int units, int threads, int steps, int span, bool prefetch) const {
    span = std::min(span, steps);
    return {"walk",
            {{"units", std::max(units, 128 / threads)},
             {"threads", threads},
             {"chunks", steps / span},
             {"span", span},
             {"prefetch", prefetch && std::int64_t{threads} * steps < bucket_.length}}};
  }

  [[nodiscard]] Config row_tile(int threads, int steps, int span, bool prefetch) const {
    // A load covers a cache line only if a row has eight threads.
    steps = std::min(steps, clamp(bucket_.length / 8, span, 64));
    return tile(1, clamp(bucket_.length / steps, 1, threads), steps, span, prefetch);
  }

  [[nodiscard]] std::vector<Config> row_walks() const {
    const int steps = usual_steps();
    const int span = bucket_.unaligned ? 2 : bucket_.pack();
    return {row_tile(most_threads(), steps, span, true),
            // Longer chunks, or more of them to a thread, take fewer combines for each step.
            row_tile(128, bucket_.backward ? steps : 2 * steps, span, true),
            row_tile(128, steps, 2 * span, true),
            row_tile(most_threads(), std::max(steps / 2, 1), span, true),
            row_tile(32, steps, span, true)};
  }

  /// Threads go along time only as far as the channels alone would leave the GPU idle.
  [[nodiscard]] Config channel_tile(int most_units, int steps, bool prefetch) const {
    steps = clamp(bucket_.length, 1, steps);
    const int units = clamp(bucket_.channels, 1, most_units);
    const int threads =
        clamp(std::min(1024 * multiprocessors_ / bucket_.sequences, bucket_.length / steps), 1,
              most_threads() / units);
    // Where one step is less than a sector of memory, neighbouring lanes must take nearby steps.
    const int span = bucket_.channels * size_of(bucket_.dtype) < 32 ? 4 : steps;
    return tile(units, threads, steps, span, prefetch);
  }

  [[nodiscard]] std::vector<Config> channel_walks() const {
    const int steps = usual_steps();
    return {channel_tile(32, steps, false), channel_tile(16, steps, true),
            channel_tile(32, std::max(steps / 2, 1), true)};
  }

  const ScanProblem& bucket_;
  std::int64_t multiprocessors_;
};

}  // namespace

std::vector<Config> cuda_candidates(const ScanProblem& bucket, const Target& target) {
  return CudaPolicy(bucket, target).candidates();
}

// The number of cores plays no part here, so that it cannot change a result.
std::vector<Config> cpu_candidates(const ScanProblem& bucket, const Target& /*target*/) {
  constexpr int kWidth = 32;
  constexpr int kTileBytes = 16 << 10;
  constexpr int kEnoughBlocks = 16;
  constexpr std::int64_t kLeastSegment = 1 << 15;
  const int step_bytes = (bucket.backward ? 3 : 1) * bucket.values() * real_size_of(bucket.dtype);
  const int span =
      clamp(bucket.length, 1, clamp(floor_power_of_two(kTileBytes / kWidth / step_bytes), 16, 64));
  const int sequences = bucket.time_last() ? clamp(kWidth / (bucket.length / span), 1, kWidth)
                                           : clamp(bucket.sequences, 1, kWidth);
  const Config walk{"walk", {{"width", kWidth}, {"sequences", sequences}, {"span", span}}};

  std::vector<Config> configs{walk};
  const std::int64_t blocks = ceil_div(bucket.sequences, sequences);
  if (const int segments = clamp(bucket.length / kLeastSegment * sequences, 1, 64);
      segments > 1 && blocks < kEnoughBlocks) {
    configs.insert(configs.begin() + (blocks == 1 ? 0 : 1), split(walk, segments));
  }
  return configs;
}

}  // namespace structjit::ops::scan::associative
