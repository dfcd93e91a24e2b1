#include <algorithm>

#include "runtime/core/arithmetic.hpp"
#include "runtime/ops/block_sparse/back_ends.hpp"
#include "runtime/ops/block_sparse/cuda_tiling.hpp"
#include "runtime/ops/common/staging.hpp"

// The Configs of the sparse kernels on a GPU.
//
//   fma, mma, wgmma  A job makes one tile's rows by `columns`, in steps of `depth`, through
//   `stages`
//                    buffers. A warp or a group takes the part that its parameters say. `resident`
//                    blocks stay on each multiprocessor, or with 0 each job has its own.
//   vector           A block makes `slice` results.
//   rows             A team of `column_lanes` by `entry_lanes` makes a slab of one row.
//   entries          `lanes` make one entry of the sampled product.
//
// `in_flight` is the number of loads that a thread starts before it uses the first.
namespace structjit::block_sparse {
namespace {

int clamped(std::int64_t value, int low, int high) {
  return static_cast<int>(std::clamp<std::int64_t>(value, low, high));
}

/// Collects the Configs of the kernels that multiply whole tiles, for either product.
class TileOffers {
 public:
  TileOffers(DType dtype, std::int64_t tile, const Target& target)
      : dtype_(dtype), tile_(static_cast<int>(tile)), target_(target) {}

  [[nodiscard]] bool has(Tier tier) const { return is_16_bit(dtype_) && tier_of(target_) >= tier; }

  /// `blocks` should fit on a multiprocessor together.
  void by_groups(int columns, int depth, int blocks, bool persistent, int cluster = 1) {
    if (!has(Tier::wgmma)) return;
    offer({"wgmma",
           {{"columns", columns},
            {"depth", depth},
            {"stages", stages_for(columns, depth, blocks, 16)},
            {"group_columns", std::min(columns, 256)},
            {"cluster", cluster},
            {"resident", persistent ? blocks : 0}}});
  }

  void by_warps(Tier tier, int columns, int depth, int blocks) {
    const bool mma = tier == Tier::mma;
    if (mma && !has(tier)) return;
    // Four warps at least, and eight at most.
    const int warp_area = std::clamp(tile_ * columns / 4, 256, std::max(2048, tile_ * columns / 8));
    const int warp_rows = std::min({tile_, warp_area > 2048 ? 64 : 32, warp_area / 16});
    offer({mma ? "mma" : "fma",
           {{"columns", columns},
            {"depth", depth},
            {"stages", stages_for(columns, depth, blocks, mma ? 6 : 3)},
            {"warp_rows", warp_rows},
            {"warp_columns", warp_area / warp_rows}}});
  }

  std::vector<Config> configs;

 private:
  [[nodiscard]] int stages_for(int columns, int depth, int blocks, int most) const {
    constexpr int kOtherBytes = 1280;
    const int room = target_.shared_memory_limit / blocks - kOtherBytes;
    return std::clamp(room / stage_bytes(dtype_, tile_, columns, depth), 2, most);
  }

  void offer(const Config& config) {
    if (std::ranges::find(configs, config) == configs.end()) configs.push_back(config);
  }

  DType dtype_;
  int tile_;
  const Target& target_;
};

std::vector<Config> tile_candidates(const SpmmProblem& bucket, const Target& target) {
  const auto tile = static_cast<int>(bucket.tile);
  const int depth = std::min(tile, 64);
  const std::int64_t runs = ceil_div(bucket.rows, tile);
  // The widest slab that still leaves a job for each multiprocessor.
  const auto slab = [&](int narrowest, int widest) {
    const std::int64_t slabs = ceil_power_of_two(ceil_div(target.multiprocessors * 3 / 4, runs));
    return clamped(bucket.dense_columns / slabs, narrowest, widest);
  };
  TileOffers offers(bucket.dtype(), tile, target);
  offers.by_groups(slab(32, 256), depth, tile == 128 ? 1 : 2, true);
  offers.by_warps(Tier::mma, slab(32, tile == 128 ? 128 : 256), std::min(tile, 32), 2);
  offers.by_warps(Tier::portable, slab(32, 128), 16, 2);
  for (Config& config : offers.configs) config.parameters["band"] = 1;
  return offers.configs;
}

std::vector<Config> vector_candidates(const SpmmProblem& bucket) {
  const auto tile = static_cast<int>(bucket.tile);
  const int pack = kPackBytes / size_of(bucket.dtype());
  const int slice = std::min(tile, 256 * pack / tile);
  return {{"vector", {{"threads", 256}, {"slice", slice}, {"in_flight", 4}}}};
}

std::vector<Config> row_candidates(const SpmmProblem& bucket) {
  const int pack = kPackBytes / size_of(bucket.dtype());
  const int lanes = bucket.vector ? 1 : clamped(bucket.dense_columns / pack, 1, 32);
  return {{"rows",
           {{"threads", 128},
            {"column_lanes", lanes},
            {"entry_lanes", 32 / lanes},
            {"in_flight", 4},
            {"queued", bucket.tile > 1 ? 1 : 0}}}};
}

}  // namespace

std::vector<Config> cuda_candidates(const SpmmProblem& bucket, const Target& target) {
  if (bucket.vector && bucket.tile > 1) return vector_candidates(bucket);
  return bucket.takes_rows() ? row_candidates(bucket) : tile_candidates(bucket, target);
}

std::vector<Config> cuda_candidates(const SampledProblem& bucket, const Target& target) {
  const auto tile = static_cast<int>(bucket.tile);
  if (tile == 1) {
    const int pack = kPackBytes / size_of(bucket.dtype());
    return {{"entries", {{"lanes", clamped(bucket.dense_columns / pack / 4, 1, 32)}}}};
  }
  const int group = kernels::group_limit(tile) * tile;
  TileOffers offers(bucket.dtype(), tile, target);
  offers.by_groups(group, 64, 1, true);
  offers.by_warps(Tier::mma, std::min(group, tile == 128 ? 128 : 256), 32, 2);
  offers.by_warps(Tier::portable, 128, 16, 2);
  return offers.configs;
}

}  // namespace structjit::block_sparse
