#include <algorithm>

#include "core/arithmetic.hpp"
#include "runtime/ops/block_sparse/schema.hpp"
#include "runtime/ops/common/staging.hpp"
#include "runtime/ops/common/tiling.hpp"

// The Configs of the sparse kernels on a GPU.
//
//   fma, mma, wgmma  See runtime/ops/common/tiling.hpp, and kernels::SlabbedSpmm for `band`.
//   shared           As wgmma, but a job is `runs` block rows, and a step is a whole tile.
//   vector           A block makes `slice` results.
//   rows             A team of `column_lanes` by `entry_lanes` makes a slab of one row.
//   entries          `lanes` make one entry of the sampled product.
//
// `in_flight` is the number of loads that a thread starts before it uses the first.
namespace structjit::ops::block_sparse {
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

  void by_groups(int columns, int depth, int blocks, int cluster = 1) {
    if (has(Tier::wgmma))
      offer(warpgroup_gemm_config({dtype_, tile_, columns, depth}, blocks, cluster, target_));
  }

  void by_warps(Tier tier, int columns, int depth) {
    if (tier == Tier::portable || has(tier))
      offer(multistage_gemm_config({dtype_, tile_, columns, depth}, tier, target_));
  }

  std::vector<Config> configs;

 private:
  void offer(const Config& config) {
    if (std::ranges::find(configs, config) == configs.end()) configs.push_back(config);
  }

  DType dtype_;
  int tile_;
  const Target& target_;
};

bool is_skewed(const SpmmProblem& bucket) {
  return bucket.longest_row > 8 * ceil_div(bucket.tiles, ceil_div(bucket.rows, bucket.tile));
}

/// One slab at a time keeps the most of the dense operand in the L2 cache. A few together pay when
/// the tiles are too many to stay there or are as large as a slab, and let long rows start first.
int band_for(const SpmmProblem& bucket, int columns) {
  constexpr std::int64_t kCacheBytes = 16 << 20;
  const std::int64_t elements = kCacheBytes / size_of(bucket.dtype());
  const bool tiles_stay = bucket.tiles <= elements / (bucket.tile * bucket.tile);
  if (tiles_stay && !is_skewed(bucket) && 2 * bucket.tile < columns) return 1;
  return clamped(elements / columns / bucket.inner, 1, 4);
}

/// Whether narrow slabs would all be done in the time of the longest row, with none cut in pieces.
bool waits_for_one_row(const SpmmProblem& bucket, const Target& target) {
  constexpr std::int64_t kLongestUncut = 1024;
  return bucket.longest_row <= kLongestUncut / bucket.tile &&
         bucket.dense_columns / 64 <= bucket.longest_row * target.multiprocessors / bucket.tiles;
}

/// Beside tensor cores, one is enough.
void offer_multiply_adds(TileOffers& offers, int tile, int slab) {
  const bool is_alone = !offers.has(Tier::mma);
  if (is_alone && tile < 128)
    offers.by_warps(Tier::portable, std::min(slab, 64), std::min(tile, 32));
  offers.by_warps(Tier::portable, std::min(slab, tile == 128 ? 64 : 128), 16);
  if (is_alone && tile == 128) offers.by_warps(Tier::portable, std::min(slab, 128), 32);
}

/// It needs a job for each multiprocessor, and a job lasts as long as several block rows.
void offer_shared_rows(const SpmmProblem& bucket, const Target& target,
                       std::vector<Config>& configs) {
  constexpr int kColumns = 256;
  const auto tile = static_cast<int>(bucket.tile);
  const int runs = kernels::sharing_runs(tile);
  const std::int64_t block_rows = ceil_div(bucket.rows, tile);
  const int cluster = tile / 32;
  if (bucket.dense_columns < kColumns * cluster ||
      block_rows / runs < ceil_div(target.multiprocessors, bucket.dense_columns / kColumns))
    return;
  const int stages = target.shared_memory_limit / kernels::shared_stage_bytes(tile, runs, kColumns);
  configs.insert(configs.begin() + (is_skewed(bucket) ? 1 : 0), {"shared",
                                                                 {{"columns", kColumns},
                                                                  {"depth", tile},
                                                                  {"stages", stages},
                                                                  {"runs", runs},
                                                                  {"cluster", cluster},
                                                                  {"resident", 1}}});
}

std::vector<Config> tile_candidates(const SpmmProblem& bucket, const Target& target) {
  const auto tile = static_cast<int>(bucket.tile);
  // The widest slab that leaves a job for most multiprocessors. Stream-K cuts long rows in pieces.
  const std::int64_t runs =
      std::max(ceil_div(bucket.rows, tile), std::min<std::int64_t>(bucket.tiles / 32, 512));
  const std::int64_t slabs = ceil_power_of_two(ceil_div(target.multiprocessors * 3 / 4, runs));
  const int slab = clamped(
      std::max(bucket.dense_columns / slabs, std::min<std::int64_t>(bucket.dense_columns, 64)), 32,
      512);
  const bool has_many_slabs = bucket.dense_columns / slabs >= 1024;

  TileOffers offers(bucket.dtype(), tile, target);
  const int columns = std::min(slab, 256);
  const int narrow_blocks = tile == 128 ? 1 : 3;
  if (slab > 64 && waits_for_one_row(bucket, target))
    offers.by_groups(64, std::min(tile, 64), narrow_blocks);
  if (tile == 128) {
    offers.by_groups(columns, 64, 1);
    offers.by_groups(has_many_slabs ? columns : std::max(columns / 2, 32), 64, 1,
                     has_many_slabs ? 2 : 1);
  } else {
    const int depth = std::min(tile, 32);
    // With fewer columns, too much of the last such slab may be padding.
    if (has_many_slabs && tile >= 32 && bucket.dense_columns >= 2048)
      offers.by_groups(512, tile, 1);
    offers.by_groups(columns, depth, columns < 256 ? 3 : 2);
    offers.by_groups(has_many_slabs ? columns : std::max(columns / 2, 32), depth, 2,
                     has_many_slabs && tile >= 32 ? 2 : 1);
  }
  offers.by_warps(Tier::mma, std::min(slab, tile == 128 ? 128 : 256), std::min(tile, 32));
  offer_multiply_adds(offers, tile, slab);
  if (offers.has(Tier::wgmma) && (tile == 32 || tile == 64))
    offer_shared_rows(bucket, target, offers.configs);
  for (Config& config : offers.configs)
    config.parameters["band"] = band_for(bucket, config["columns"]);
  return offers.configs;
}

std::vector<Config> vector_candidates(const SpmmProblem& bucket, const Target& target) {
  const auto tile = static_cast<int>(bucket.tile);
  const int pack = kPackBytes / size_of(bucket.dtype());
  const auto with = [&](int threads, int slice, int in_flight) {
    slice = std::max(std::min(slice, threads * pack / tile), pack);
    return Config{"vector", {{"threads", threads}, {"slice", slice}, {"in_flight", in_flight}}};
  };
  // Small blocks keep the bus fullest, but a small matrix needs every load to start at once.
  std::vector<Config> configs{with(128, tile, 3), with(256, tile / 2, 4)};
  const std::int64_t blocks = bucket.rows / configs.front()["slice"];
  if (blocks < std::int64_t{4} * target.multiprocessors) std::ranges::reverse(configs);
  return configs;
}

std::vector<Config> row_candidates(const SpmmProblem& bucket) {
  const int pack = kPackBytes / size_of(bucket.dtype());
  const int column_lanes = bucket.vector ? 1 : clamped(bucket.dense_columns / pack, 1, 32);
  const auto with = [&](int across, int along, int in_flight) {
    const bool queued = bucket.tile > 1 || across >= 8;
    return Config{"rows",
                  {{"threads", 128},
                   {"column_lanes", across},
                   {"entry_lanes", queued ? 32 / across : std::min(along, 32 / across)},
                   {"in_flight", in_flight},
                   {"queued", queued ? 1 : 0}}};
  };
  const int entry_lanes =
      clamped(std::max(bucket.tiles / bucket.rows / 4, bucket.longest_row / 64), 1, 32);
  std::vector<Config> configs{with(column_lanes, entry_lanes, column_lanes >= 8 ? 8 : 4)};
  // A short row's time is its warp's overhead, which narrower slabs would double.
  if (bucket.tile == 1 && column_lanes == 32 && bucket.tiles / bucket.rows < 32) return configs;
  Config narrower = with(std::max(column_lanes / 2, 1), 2 * entry_lanes, 4);
  // The warps of a block share out a long row.
  const bool has_long_rows =
      bucket.tile == 1 && narrower["queued"] != 0 && bucket.tiles / bucket.rows >= 256;
  if (has_long_rows) narrower.parameters["threads"] = 256;
  if (narrower != configs.front())
    configs.insert(has_long_rows ? configs.begin() : configs.end(), narrower);
  return configs;
}

}  // namespace

std::vector<Config> cuda_candidates(const SpmmProblem& bucket, const Target& target) {
  if (bucket.vector && bucket.tile > 1) return vector_candidates(bucket, target);
  return bucket.takes_rows() ? row_candidates(bucket) : tile_candidates(bucket, target);
}

std::vector<Config> cuda_candidates(const SampledProblem& bucket, const Target& target) {
  const auto tile = static_cast<int>(bucket.tile);
  if (tile == 1) {
    const int pack = kPackBytes / size_of(bucket.dtype());
    return {{"entries",
             {{"lanes",
               clamped(bucket.dense_columns / pack / 2, 1, bucket.dense_columns > 256 ? 32 : 8)}}}};
  }
  const int group = kernels::group_limit(tile) * tile;
  TileOffers offers(bucket.dtype(), tile, target);
  offers.by_groups(group, 64, tile <= 32 ? 2 : 1);
  offers.by_groups(group / 2, 64, tile <= 64 ? 2 : 1);
  offers.by_warps(Tier::mma, std::min(group, tile == 128 ? 128 : 256), tile <= 32 ? 64 : 32);
  offers.by_warps(Tier::portable, 128, 16);
  return offers.configs;
}

}  // namespace structjit::ops::block_sparse
