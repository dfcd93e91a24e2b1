#include <algorithm>

#include "runtime/core/arithmetic.hpp"
#include "runtime/ops/common/staging.hpp"
#include "runtime/ops/monarch/cuda/tile_passes.hpp"
#include "runtime/ops/monarch/operation.hpp"

// The Configs of the Monarch family on a GPU.
//
//   few_rows         A block makes at most `strips` times 16 features of `rows` rows, with at
//                    most `warps` warps, which keep `in_flight` steps of loads going.
//   fused            A block of `warps` warps keeps `rows` whole rows on chip, through both
//   factors,
//                    in at most `stages` buffers. A warp multiplies `warp_rows` of them at once.
//                    `occupancy` blocks stay on each multiprocessor.
//   sliced           The same for a backward pass that takes one factor at a time, and at most
//                    `features` of each row.
//   wide_rows        A block of `threads` keeps `rows` whole rows of a wider type on chip.
//   fma, mma, wgmma  Batched products, in jobs of at most `rows` by `columns`. With `interleaves`,
//                    the second factor stores straight to the result.
//   strided          Batched products of doubles and complex numbers.
namespace structjit::monarch {
namespace {

class BlockPolicy {
 public:
  BlockPolicy(const BlockProblem& bucket, const Target& target)
      : bucket_(bucket), target_(target) {}

  std::vector<Config> candidates() {
    constexpr std::int64_t kFewRows = 32;
    if (!bucket_.backward && bucket_.rows <= kFewRows) offer_few_rows();
    if (fills_gpu_by_rows()) offer_whole_rows();
    offer_products();
    offer_whole_rows();
    return configs_;
  }

 private:
  [[nodiscard]] bool has(Tier tier) const {
    return is_16_bit(bucket_.dtype) && tier_of(target_) >= tier;
  }

  /// A fused block reads all the weights, which is slow if they are many and the blocks are few.
  [[nodiscard]] bool fills_gpu_by_rows() const {
    constexpr double kFewWeights = 1 << 17;
    return bucket_.weights() <= kFewWeights || bucket_.rows >= 4 * target_.multiprocessors;
  }

  void offer(const Config& config) {
    if (std::ranges::find(configs_, config) == configs_.end()) configs_.push_back(config);
  }

  void offer_few_rows() {
    const bool tensor_cores = has(Tier::mma);
    const int most_rows = real_size_of(bucket_.dtype) == 8 || is_complex(bucket_.dtype) ? 8 : 16;
    const auto rows =
        static_cast<int>(std::clamp<std::int64_t>(bucket_.rows, tensor_cores ? 8 : 1, most_rows));
    offer({"few_rows",
           {{"rows", rows},
            {"warps", 8},
            {"strips", tensor_cores ? 2 : 1},
            {"in_flight", tensor_cores || rows <= 4 ? 4 : 2},
            {"tensor_cores", tensor_cores}}});
  }

  /// A tile has about `elements`, of `features` features. Says whether it fits.
  bool offer_tiles(Config config, std::int64_t features, int elements) {
    const auto rows = static_cast<int>(std::clamp<std::int64_t>(elements / features, 16, 64));
    const auto warps = static_cast<int>(std::clamp<std::int64_t>(rows * features / 1024, 4, 16));
    // The sums of a gradient need the registers of twice as many warps.
    const int most_warps = bucket_.backward ? 8 : 16;
    config.parameters.insert({{"rows", rows},
                              {"warps", std::min(warps, most_warps)},
                              {"warp_rows", 16},
                              {"stages", 3},
                              {"occupancy", std::max(most_warps / warps, 1)}});
    if (tile_passes(bucket_, config, target_).empty()) return false;
    offer(config);
    return true;
  }

  void offer_row_tiles() {
    constexpr int kSliceFeatures = 512;
    const std::int64_t features = ceil_power_of_two(
        std::max({bucket_.in_features(), bucket_.middle_features(), bucket_.out_features()}));
    if (!offer_tiles({"fused"}, features, 1 << 14) && bucket_.backward)
      offer_tiles({"sliced", {{"features", kSliceFeatures}}}, kSliceFeatures, 1 << 13);
  }

  void offer_wide_rows() {
    constexpr std::int64_t kMostThreads = 512;
    constexpr std::int64_t kLargestBlock = 128;  // Past it, the batched products reuse more.
    constexpr std::int64_t kUnitsOfSums = 16;    // A thread's 64 registers.
    if (std::max(bucket_.inputs, bucket_.second_inputs()) > kLargestBlock ||
        bucket_.in_features() > 1 << 14)
      return;
    const int pack = kPackBytes / size_of(bucket_.dtype);
    const std::int64_t shares =
        std::max(bucket_.blocks * ceil_div(bucket_.outputs, pack),
                 bucket_.second_blocks * ceil_div(bucket_.second_outputs, pack));
    const auto threads = static_cast<int>(std::min(round_up(shares, 32), kMostThreads));
    const auto most_rows = static_cast<int>(kUnitsOfSums / ceil_div(shares, threads));
    // Half the rows read the weights twice as often, but twice as many blocks fit.
    for (const int cut : {1, 2}) {
      const int rows = most_rows / cut / pack * pack;
      if (rows < 8) return;
      const int fitting = target_.shared_memory_limit / (wide_rows_bytes(bucket_, rows) + 1024);
      const int blocks = std::min(fitting, static_cast<int>(cut * kMostThreads / threads));
      if (blocks > 0)
        offer({"wide_rows", {{"rows", rows}, {"threads", threads}, {"occupancy", blocks}}});
    }
  }

  void offer_whole_rows() {
    if (!bucket_.monarch) return;
    if (has(Tier::mma)) offer_row_tiles();
    if (!is_16_bit(bucket_.dtype) && !bucket_.backward) offer_wide_rows();
  }

  void offer_products() {
    if (size_of(bucket_.dtype) > 4) {
      offer({"strided"});
      return;
    }
    // The largest job that leaves one for most multiprocessors.
    const std::int64_t area = std::min<std::int64_t>(bucket_.rows, 1 << 20) *
                              bucket_.middle_features() * 4 / 3 / target_.multiprocessors;
    const int rows = area >= 128 * 128 ? 128 : 64;
    const int columns = area >= 128 * 256 ? 256 : area >= 64 * 128 ? 128 : 64;
    if (has(Tier::wgmma)) {
      Config config{"wgmma", {{"rows", rows}, {"columns", columns}}};
      if (bucket_.monarch && !bucket_.backward) {
        // A series has several jobs' work, so it needs several times as many. With more than 8
        // blocks it would write half sectors.
        const bool interleaves =
            bucket_.second_blocks <= 8 && area >= 64 * 64 * bucket_.second_blocks;
        config.parameters["interleaves"] = interleaves;
        offer(config);
        config.parameters["interleaves"] = !interleaves;
      }
      offer(config);
    }
    if (has(Tier::mma)) offer({"mma", {{"rows", rows}, {"columns", std::min(columns, 128)}}});
    offer({"fma", {{"rows", rows}, {"columns", 64}}});
  }

  const BlockProblem& bucket_;
  const Target& target_;
  std::vector<Config> configs_;
};

}  // namespace

std::vector<Config> cuda_candidates(const BlockProblem& bucket, const Target& target) {
  return BlockPolicy(bucket, target).candidates();
}

}  // namespace structjit::monarch
