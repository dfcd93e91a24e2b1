#include <algorithm>

#include "core/arithmetic.hpp"
#include "runtime/ops/common/staging.hpp"
#include "runtime/ops/monarch/cuda/tile_passes.hpp"
#include "runtime/ops/monarch/schema.hpp"

// The Configs of the Monarch family on a GPU.
//
//   few_rows         A block makes at most `strips` times 16 features of `rows` rows, with at
//                    most `warps` warps, which keep `in_flight` steps of loads going.
//   vectors          For at most `rows` rows. A warp makes `lines` features, and a block of at most
//                    `warps` warps makes gradients. A thread loads about `in_flight` words at once.
//   fused            A block of `warps` warps keeps `rows` whole rows on chip through both factors,
//                    in at most `stages` buffers. A warp multiplies `warp_rows` of them at once.
//                    `occupancy` blocks stay on each multiprocessor.
//   sliced           The same for a backward pass that takes one factor at a time, and at most
//                    `features` of each row.
//   square           See square_kernel.hpp.
//   wide_rows        A block of `threads` keeps `rows` whole rows of a wider type on chip.
//   fma, mma, wgmma  Batched products, in jobs of at most `rows` by `columns`. With `interleaves`,
//                    the second factor stores straight to the result.
//   strided          Batched products that take their operands where they lie, in steps of `depth`
//                    through at most `stages` buffers. A thread has at most `sums` sums. With
//                    `interleaves`, the result or its gradient is not transposed through scratch.
namespace structjit::ops::monarch {
namespace {

class BlockPolicy {
 public:
  BlockPolicy(const BlockProblem& bucket, const Target& target)
      : bucket_(bucket), target_(target) {}

  std::vector<Config> candidates() {
    if (prefers_vectors()) offer_vectors();
    if (!bucket_.backward && bucket_.rows <= kFewRows && has_packed_blocks()) offer_few_rows();
    if (bucket_.rows <= kMostVectors) offer_vectors();
    if (bucket_.rows >= 4 * target_.multiprocessors) offer_whole_rows();
    if (is_16_bit(bucket_.dtype)) {
      offer_narrow_products();
    } else {
      offer_strided(has_fast_doubles());
      if (bucket_.dtype == DType::f32) offer_tiled_products();
      offer_strided(false);
    }
    offer_whole_rows();
    return configs_;
  }

 private:
  static constexpr std::int64_t kMostVectors = 8;

  [[nodiscard]] bool has(Tier tier) const {
    return is_16_bit(bucket_.dtype) && tier_of(target_) >= tier;
  }

  /// The others run float64 at a small fraction of the rate of float32.
  [[nodiscard]] bool has_fast_doubles() const {
    return target_.architecture == "sm_80" || target_.architecture == "sm_90a";
  }

  /// Otherwise the kernels that move 16 bytes at a time need copies of the weights and the data.
  [[nodiscard]] bool has_packed_blocks() const {
    const int pack = kPackBytes / size_of(bucket_.dtype);
    return bucket_.inputs % pack == 0 &&
           (bucket_.monarch ? bucket_.second_inputs() : bucket_.outputs) % pack == 0;
  }

  /// The elements that a factor makes.
  [[nodiscard]] std::int64_t elements() const {
    return std::min<std::int64_t>(bucket_.rows, 1 << 20) * bucket_.middle_features();
  }

  [[nodiscard]] bool prefers_vectors() const {
    return !is_16_bit(bucket_.dtype) && bucket_.rows <= 2;
  }

  /// A block that keeps whole rows reads all the weights, which is slow unless their blocks are
  /// small.
  [[nodiscard]] bool has_small_blocks() const {
    const bool is_wide = !is_16_bit(bucket_.dtype);
    const std::int64_t largest_block = is_wide && has_fast_doubles() ? 256 / size_of(bucket_.dtype)
                                       : is_wide                     ? kLargestSmallBlock
                                                                     : 64;
    return bucket_.weights() <= static_cast<double>(2 * largest_block * bucket_.middle_features());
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

  void offer_vectors() {
    // Narrow elements need more threads to keep as many bytes on their way.
    const bool is_crowded = bucket_.backward && is_16_bit(bucket_.dtype) && bucket_.rows <= 4;
    Config config{"vectors",
                  {{"rows", static_cast<int>(bucket_.rows)},
                   {"lines", 2},
                   {"in_flight", is_crowded ? 8 : 16}}};
    if (bucket_.backward) config.parameters["warps"] = is_crowded ? 32 : 16;
    offer(config);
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
      offer_tiles({"sliced", {{"features", kSliceFeatures}, {"stages", 4}}}, kSliceFeatures,
                  1 << 13);
    // Taller tiles read the weights less often, and may leave the last wave of blocks fuller.
    if (!bucket_.backward && features >= 1024 && bucket_.rows >= 16 * target_.multiprocessors)
      offer_tiles({"fused", {{"rows", 24}, {"warp_rows", 24}}}, features, 1 << 14);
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
    for (const int cut : {2, 1}) {
      const int rows = most_rows / cut / pack * pack;
      if (rows < 8) continue;
      const int fitting = target_.shared_memory_limit / (wide_rows_bytes(bucket_, rows) + 1024);
      const int blocks = std::min(fitting, static_cast<int>(cut * kMostThreads / threads));
      if (blocks > 0)
        offer({"wide_rows", {{"rows", rows}, {"threads", threads}, {"occupancy", blocks}}});
    }
  }

  void offer_whole_rows() {
    if (!bucket_.monarch || !has_small_blocks()) return;
    if (const auto square = square_candidate(bucket_, target_)) offer(*square);
    if (has(Tier::mma)) offer_row_tiles();
    if (!is_16_bit(bucket_.dtype) && !bucket_.backward) offer_wide_rows();
  }

  void offer_strided(bool tensor_cores) {
    const DType dtype = bucket_.dtype;
    const int most_sums = is_complex(dtype) ? 16 : 32;
    const bool is_small = elements() < std::int64_t{most_sums} * 128 * target_.multiprocessors;
    Config config{"strided",
                  {{"tensor_cores", tensor_cores},
                   {"sums", is_small ? most_sums / 2 : most_sums},
                   {"depth", is_16_bit(dtype) ? 32 : 16},
                   {"stages", is_16_bit(dtype) ? 2 : 3}}};
    if (bucket_.monarch) {
      // Each block has only a small share of a sector, which is slow unless there are few sectors.
      constexpr std::int64_t kFewSectors = 1 << 23;
      config.parameters["interleaves"] =
          bucket_.second_blocks <= 4 ||
          elements() * std::min<std::int64_t>(bucket_.second_blocks, 32) <= kFewSectors;
    }
    offer(config);
  }

  /// The strided products are slower than the others, but need fewer launches and no copies.
  void offer_narrow_products() {
    constexpr std::int64_t kCheapRows = 64;
    const double multiply_adds = bucket_.weights() * static_cast<double>(bucket_.rows);
    const double break_even = (has_packed_blocks() ? 1 << 26 : 1 << 29);
    const bool copies_dominate = !has_packed_blocks() && bucket_.rows <= kCheapRows;
    if (has(Tier::mma) && (copies_dominate || multiply_adds <= break_even)) offer_strided(true);
    offer_tiled_products();
    if (has(Tier::mma) && multiply_adds <= 8 * break_even) offer_strided(true);
  }

  void offer_tiled_products() {
    // The largest job that leaves one for most multiprocessors.
    const std::int64_t area = elements() * 4 / 3 / target_.multiprocessors;
    const int rows = area >= 128 * 128 ? 128 : 64;
    const int columns = area >= 128 * 256 ? 256 : area >= 64 * 128 ? 128 : 64;
    if (has(Tier::wgmma)) {
      Config config{"wgmma", {{"rows", rows}, {"columns", columns}}};
      if (bucket_.monarch && !bucket_.backward) {
        // A series has several jobs' work, so it needs several times as many. With more than 8
        // blocks it would write half sectors.
        const bool may_interleave = bucket_.interleavable_blocks() == bucket_.second_blocks;
        const bool interleaves = may_interleave && area >= 64 * 64 * bucket_.second_blocks;
        config.parameters["interleaves"] = interleaves;
        offer(config);
        config.parameters["interleaves"] = may_interleave && !interleaves;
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

}  // namespace structjit::ops::monarch
